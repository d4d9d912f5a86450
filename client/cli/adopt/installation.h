#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace spawnd::cli {

// What a worker needs, beyond /usr and /etc, to run an agent by its name.
struct Installation {
  std::vector<std::string> path;  // For env.path.
  std::vector<std::string> read;  // For filesystem.read.
};

// Looks in PATH, and runs nothing. It is an error if a grant would hold the user's own login.
absl::StatusOr<Installation> FindAgent(const std::string& program);

}  // namespace spawnd::cli
