#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "policy/model/env/environment.h"
#include "policy/plan/plan.h"

// Narrowing: giving one request less than its profile. See docs/narrowing.md.
namespace spawnd::policy {

// Takes from the profile what the access's restriction leaves out. Doing so twice does no harm.
// Three parts are left for later, so that all before them is decided as for the whole profile: the
// plan makes its mounts read-only, Withhold() judges values, and CheckReach() each destination.
void Narrow(Access& access);

// Adds a request's restriction to the one that `access` has inherited, and narrows it by both.
// Returns the part of `wanted` that is not there for a child's sake, and so must be the run's own.
absl::StatusOr<Restriction> Restrict(const Policy& policy, const Restriction& wanted,
                                     Access& access);

// For `now`, which a later policy makes of `old`. `whole` is the profile as that policy has it.
void NarrowAgain(const Access& old, const Profile& whole, Access& now);

// False if the restriction keeps no variable that could come from them.
bool ReadsEnvFiles(const Access& access);

// Removes the credentials that only their look gives away, and those of env files. Then refuses a
// name in `wanted` that the worker would not get. `filed` stays whole, for the projects' records.
absl::Status Withhold(const Restriction& wanted, const SpawnPlan& plan, Environment& environment);

// Refuses a destination that the restriction leaves out. The profile must allow it too.
absl::Status CheckReach(const Access& access, const std::string& host, int port);

}  // namespace spawnd::policy
