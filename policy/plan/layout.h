#ifndef SPAWND_POLICY_PLAN_LAYOUT_H_
#define SPAWND_POLICY_PLAN_LAYOUT_H_

#include <vector>

#include "absl/status/statusor.h"
#include "policy/plan/access.h"
#include "policy/plan/agent.h"
#include "policy/plan/guard.h"
#include "policy/plan/mount.h"
#include "policy/plan/workspace.h"

namespace spawnd::policy {

// A sandbox's whole file system, in the order to be made.
absl::StatusOr<std::vector<Mount>> PlanLayout(const Access& access, const WorkspacePlan& workspace,
                                              const AgentPlan& agent, const BrokerFacts& broker,
                                              const Guard& guard);

// Where a container has spawnd-init.
inline constexpr char kContainerInit[] = "/run/spawnd/.init";

// What a container gets on top of its image, of which `files` replace some.
absl::StatusOr<std::vector<Mount>> PlanContainerLayout(
    const Access& access, const WorkspacePlan& workspace, const AgentPlan& agent,
    std::vector<Mount> files, const BrokerFacts& broker, const Guard& guard);

}  // namespace spawnd::policy

#endif  // SPAWND_POLICY_PLAN_LAYOUT_H_
