#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/daemon/event.h"

// Sessions on a running ssh, by OpenSSH's PROTOCOL.mux. Unlike a second ssh, this costs no process
// and cannot fall back to a connection of its own. A session has one `socket` to that ssh, which
// hangs up once all output is delivered. Closing it sooner drops the rest.
namespace spawnd::broker::ssh {

// How long to wait.
struct Patience {
  absl::Time deadline;
  std::vector<const Event*> interruptions;

  // Waits for one of `fds`. The errors are Cancelled and DeadlineExceeded.
  absl::Status Await(std::span<pollfd> fds) const;
  // Waits a moment, for what has no descriptor.
  absl::Status Pause() const;
};

bool HasHungUp(int fd);

struct SessionRequest {
  std::string command;
  std::array<int, 3> streams;
  bool terminal = false;
  bool agent = false;
};

// ResourceExhausted means that the server refused it.
absl::Status OpenSession(int socket, const SessionRequest& request, const Patience& patience);

// For when `socket` is readable. Nothing if the remote shell was killed or the connection lost.
std::optional<int> ReadExitCode(int socket);

// The rest of the next line on `fd` that has `tag` and a space. It reads nothing past that line,
// and gives up when the session ends.
absl::StatusOr<std::string> ReadTagged(int fd, const std::string& tag, int socket,
                                       const Patience& patience);

// `fd` is non-blocking.
absl::Status WriteTo(int fd, absl::string_view bytes, int socket, const Patience& patience);

}  // namespace spawnd::broker::ssh
