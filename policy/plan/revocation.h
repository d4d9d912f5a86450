#pragma once

#include "absl/status/status.h"
#include "policy/plan/paths/path_checker.h"
#include "policy/plan/plan.h"

namespace spawnd::policy {

// Refuses, as REVOKED, a running spawn that holds anything that `now` would not give it. `now` is
// its caller's access to its profile under a newer policy, and `checker` is made from that. `held`
// names the variables that it got from env files and secrets. A wider profile revokes nothing.
absl::Status CheckStillGranted(const SpawnPlan& plan, const Strings& held, const Access& now,
                               const PathChecker& checker);

// The same, but for what its gates take back: it refuses only a spawn that keeps something.
absl::Status CheckHoldsNoMore(SpawnPlan plan, Strings held, const Access& now,
                              const PathChecker& checker);

// What the gates of a sandbox that was built for `born` go by under `now`. `latest` is its latest
// command's. The result has only what gates use, and a mount only if they trust other authorities.
SpawnPlan PlanGates(const Profile& born, const SpawnPlan& latest, const Access& now,
                    const PathChecker& checker);

}  // namespace spawnd::policy
