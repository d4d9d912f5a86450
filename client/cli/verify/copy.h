#pragma once

#include <string>

#include "policy/review/review.h"

namespace spawnd::cli {

absl::Status CreatePrivateFile(const std::string& path, const std::string& text);

// Writes in `directory` a policy of the plan's profile alone, from the keys that `explain` shows,
// and returns its path. It allows any command, so each secret's value is a made-up one.
absl::StatusOr<std::string> WriteOpenCopy(const policy::Review& review,
                                          const policy::SpawnPlan& plan,
                                          const std::string& directory);

}  // namespace spawnd::cli
