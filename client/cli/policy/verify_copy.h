#ifndef SPAWND_CLIENT_CLI_POLICY_VERIFY_COPY_H_
#define SPAWND_CLIENT_CLI_POLICY_VERIFY_COPY_H_

#include <string>

#include "policy/analysis/review.h"

namespace spawnd::cli {

// Writes in `directory` a policy of the plan's profile alone, from the keys that `explain` shows,
// and returns its path. It allows any command, so each secret's value is a made-up one.
absl::StatusOr<std::string> WriteOpenCopy(const policy::Review& review,
                                          const policy::SpawnPlan& plan,
                                          const std::string& directory);

}  // namespace spawnd::cli

#endif  // SPAWND_CLIENT_CLI_POLICY_VERIFY_COPY_H_
