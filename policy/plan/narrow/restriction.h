#pragma once

#include <string>

#include "absl/status/status.h"
#include "policy/model/env/environment.h"
#include "policy/plan/plan.h"

// Narrowing: giving one request less than its profile. See docs/narrowing.md.
namespace spawnd::policy {

// Takes from the profile what the access's restriction leaves out. Doing so twice does no harm.
// Three parts are left for later, so that all before them is decided as for the whole profile: the
// plan makes its mounts read-only, Withhold() judges values, and CheckReach() each destination.
void Narrow(Access& access);

// Adds a request's restriction to the one that `access` has inherited, and narrows it by both.
absl::Status Restrict(const Restriction& wanted, Access& access);

// Removes the credentials that only their values give away, and those of env files. Then refuses a
// name in `wanted` that the worker would not get. `whole` is the profile as the policy has it.
absl::Status Withhold(const Restriction& wanted, const Profile& whole, const SpawnPlan& plan,
                      Environment& environment);

// Refuses a destination that the restriction leaves out. The profile must allow it too.
absl::Status CheckReach(const Access& access, const std::string& host, int port);

}  // namespace spawnd::policy
