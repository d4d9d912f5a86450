#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "policy/plan/access.h"
#include "policy/plan/agent.h"
#include "policy/plan/paths/mount.h"
#include "policy/plan/paths/path_checker.h"
#include "policy/plan/paths/workspace.h"

namespace spawnd::policy {

// A sandbox's whole file system, in the order to be made.
absl::StatusOr<std::vector<Mount>> PlanLayout(const Access& access, const WorkspacePlan& workspace,
                                              const AgentPlan& agent, const BrokerConfig& broker,
                                              const PathChecker& checker);

// Where a container has spawnd-init.
inline constexpr char kContainerInit[] = "/run/spawnd/.init";

// What a container gets on top of its image, of which `files` replace some.
absl::StatusOr<std::vector<Mount>> PlanContainerLayout(
    const Access& access, const WorkspacePlan& workspace, const AgentPlan& agent,
    std::vector<Mount> files, const BrokerConfig& broker, const PathChecker& checker);

}  // namespace spawnd::policy
