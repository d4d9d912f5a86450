#pragma once

#include "absl/status/statusor.h"
#include "policy/plan/plan.h"
#include "spawnd/unique_fd.h"

namespace spawnd::broker {

// A fresh connection to the first of the plan's upstream agents that answers. It does not wait.
absl::StatusOr<UniqueFd> DialAgent(const policy::SpawnPlan& plan,
                                   const policy::BrokerConfig& config,
                                   const policy::ProtectedPaths& protected_paths);

}  // namespace spawnd::broker
