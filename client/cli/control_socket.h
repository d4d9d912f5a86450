#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "spawnd/unique_fd.h"

// Private brokers' control sockets. Each is brokers/HOSTNAME.PID.RANDOM in a state directory, and
// an empty `state_dir` stands for the user's own.
namespace spawnd::cli {

struct ControlSocket {
  UniqueFd listener;  // Non-blocking. Invalid if the broker is going to refuse that directory.
  std::string path;   // The caller removes it.
};

// Also removes those that killed commands have left.
absl::StatusOr<ControlSocket> ListenForControl(const std::string& state_dir);

// The paths of this user's.
absl::StatusOr<std::vector<std::string>> ControlSockets(const std::string& state_dir);

// NotFound if no broker listens there. What a killed one left is then removed.
absl::StatusOr<UniqueFd> DialControl(const std::string& path);

}  // namespace spawnd::cli
