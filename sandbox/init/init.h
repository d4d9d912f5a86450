#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "spawnd/unique_fd.h"

namespace spawnd::sandbox {

// init's own seccomp program.
absl::StatusOr<std::string> CompileInitFilter();

// The life of a sandbox's PID 1, just forked from the launcher. The process must exit when this
// returns, which kills whatever else is in the sandbox.
absl::Status RunInit(int control, std::vector<UniqueFd> public_views, const std::string& filter);

}  // namespace spawnd::sandbox
