#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "policy/plan/access.h"
#include "policy/plan/agent.h"
#include "policy/plan/paths/mount.h"
#include "policy/plan/paths/path_checker.h"
#include "policy/plan/paths/workspace.h"

namespace spawnd::policy {

// Where a container has spawnd-init.
inline constexpr char kContainerInit[] = "/run/spawnd/.init";

// A sandbox's whole file system, or what a container gets on top of its image, in the order to be
// made. `files` replace some of the system's.
absl::StatusOr<std::vector<Mount>> PlanLayout(const Access& access, const WorkspacePlan& workspace,
                                              const AgentPlan& agent, std::vector<Mount> files,
                                              const BrokerConfig& broker,
                                              const PathChecker& checker);

}  // namespace spawnd::policy
