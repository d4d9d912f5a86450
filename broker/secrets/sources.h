#pragma once

#include <span>

#include "absl/status/statusor.h"
#include "base/daemon/wait.h"
#include "broker/secrets/secret_cache.h"
#include "policy/model/env/environment.h"
#include "policy/plan/plan.h"

namespace spawnd::broker {

// Refuses a plan with a source that someone besides root can change.
absl::Status CheckRootOnly(const policy::SpawnPlan& plan);

// Reads a plan's env files and secrets, afresh unless they have `cache`. A `system` broker takes
// only sources that root alone can change. It gives up when `wait` says so.
absl::StatusOr<policy::EnvironmentSources> ReadSources(const policy::SpawnPlan& plan, bool system,
                                                       SecretCache& cache, const WaitContext& wait);

}  // namespace spawnd::broker
