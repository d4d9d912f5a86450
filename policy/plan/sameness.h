#pragma once

#include <string>
#include <vector>

#include "policy/plan/plan.h"

namespace spawnd::policy {

// Why a sandbox, container or connection that was made for `old` may not run `now`. Empty if it
// may. This is the one test for all that outlives a spawn. A named sandbox may differ in what is
// brought up to date: its gates, its covers, and all that each command gets
// anew. Whether its processes hold what they no longer should is a matter for revocation.h.
std::string WhyNotReusable(const SpawnPlan& old, const SpawnPlan& now);

// The mounts that can be made in a running sandbox.
std::vector<Mount> CoversOf(const SpawnPlan& plan);

}  // namespace spawnd::policy
