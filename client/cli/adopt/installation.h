#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/allow/user_tools.h"

namespace spawnd::cli {

// What a worker needs, beyond /usr and /etc, to run an agent by its name.
struct Installation {
  std::vector<std::string> path;  // For env.path.
  std::vector<std::string> read;  // For filesystem.read.
};

// Looks in PATH for the agent and for Node, and runs nothing but a version manager whose shim is
// there. It is an error if a grant would hold the user's own login.
absl::StatusOr<Installation> FindAgent(const std::string& program, const UserTools& tools);

// Whether a grant of `path` would show what one of the agents has saved to log in as the user.
bool HoldsLogin(const std::string& path);

}  // namespace spawnd::cli
