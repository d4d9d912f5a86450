#pragma once

#include <array>
#include <optional>
#include <string>

#include "absl/status/status.h"

// Sessions on a running ssh, by OpenSSH's PROTOCOL.mux. Unlike a second ssh, this cannot fall back
// to a connection of its own. A session has one `socket` to that ssh, which hangs up once all
// output is delivered. Closing it sooner drops the rest.
namespace spawnd::remote {

struct SessionRequest {
  std::string command;
  std::array<int, 3> streams;
  bool terminal = false;
  bool agent = false;
};

// Only writes.
absl::Status RequestSession(int socket, const SessionRequest& request);

// Reads the answer. ResourceExhausted means that the server refused the session.
absl::Status AwaitSession(int socket);

// For when `socket` is readable. Nothing if the remote shell was killed or the connection lost.
std::optional<int> ReadExitCode(int socket);

}  // namespace spawnd::remote
