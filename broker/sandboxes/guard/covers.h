#pragma once

#include <memory>
#include <vector>

#include "policy/plan/plan.h"

namespace spawnd::broker {

// What spawnd-git wants mounted. It sends a new list whenever a cover may have fallen off, so a
// sandbox that has this very object is up to date. Targets are the host's paths.
struct GuardCovers {
  uint64_t version = 0;
  std::vector<policy::Mount> covers;
};
using SharedCovers = std::shared_ptr<const GuardCovers>;

// Adds them to the mounts of a sandbox that is about to be built. `covers` may be null.
void AddGuardCovers(const SharedCovers& covers, policy::SpawnPlan& plan);

// Them and the plan's own, for a sandbox that is running.
std::vector<policy::Mount> LiveCovers(const SharedCovers& covers, const policy::SpawnPlan& plan);

// The bind in `plan` that the cover at `target` lies in, or null.
const policy::Mount* BindUnder(const policy::SpawnPlan& plan, const std::string& target);

}  // namespace spawnd::broker
