#pragma once

#include <string>

#include "policy/plan/plan.h"

namespace spawnd::policy {

// Why a sandbox, container or connection that was made for `old` may not run `now`. Empty if it
// may. This is the one test for all that outlives a spawn.
std::string WhyNotReusable(const SpawnPlan& old, const SpawnPlan& now);

}  // namespace spawnd::policy
