#ifndef SPAWND_BROKER_AGENT_UPSTREAM_H_
#define SPAWND_BROKER_AGENT_UPSTREAM_H_

#include "absl/status/statusor.h"
#include "policy/plan/plan.h"
#include "spawnd/unique_fd.h"

namespace spawnd::broker {

// A fresh connection to the first of the plan's upstream agents that answers. It does not wait.
absl::StatusOr<UniqueFd> DialAgent(const policy::SpawnPlan& plan, const policy::BrokerFacts& facts,
                                   const policy::ProtectedPaths& protected_paths);

}  // namespace spawnd::broker

#endif  // SPAWND_BROKER_AGENT_UPSTREAM_H_
