#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/arguments.h"

namespace spawnd::cli {

// `audit tail --cursor-file`, on the logs in `places`. Returns the exit code.
absl::StatusOr<int> Ship(const Arguments& arguments, const std::vector<std::string>& places);

}  // namespace spawnd::cli
