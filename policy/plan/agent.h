#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "policy/plan/access.h"
#include "policy/plan/paths/mount.h"
#include "policy/plan/paths/path_checker.h"

namespace spawnd::policy {

// What the files in a profile's `ssh_agent` table held when a spawn was planned.
struct AgentPlan {
  Strings inputs;  // The files that decide what the filter allows.
  std::string known_hosts;
  // Those of the key files, in SSH's wire format and without their certificates.
  Strings keys;
  // For the worker's ~/.ssh.
  std::vector<Mount> files;
};

absl::StatusOr<AgentPlan> PlanAgent(const Access& access, const PathChecker& checker);

// Whether `now` still trusts each host that `old` does. ssh itself only ever adds hosts.
bool OnlyAddsHosts(const AgentPlan& old, const AgentPlan& now);

}  // namespace spawnd::policy
