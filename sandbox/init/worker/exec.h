#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"

namespace spawnd::sandbox {

// Like execvp, but with the PATH of `environment`, which is NAME=VALUE and a NUL for each variable.
// Returns only a refusal, which never quotes an argument or a variable.
absl::Status Exec(std::vector<std::string> argv, std::string& environment);

}  // namespace spawnd::sandbox
