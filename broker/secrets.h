#ifndef SPAWND_BROKER_SECRETS_H_
#define SPAWND_BROKER_SECRETS_H_

#include <span>

#include "absl/status/statusor.h"
#include "broker/event.h"
#include "broker/secret_cache.h"
#include "policy/environment.h"
#include "policy/plan/plan.h"

namespace spawnd::broker {

// Reads a plan's env files and secrets, afresh unless they have `cache`. A `system` broker takes
// only sources that root alone can change. It gives up when one of `interruptions` is raised.
absl::StatusOr<policy::EnvironmentSources> ReadSources(const policy::SpawnPlan& plan, bool system,
                                                       SecretCache& cache,
                                                       std::span<const Event* const> interruptions);

}  // namespace spawnd::broker

#endif  // SPAWND_BROKER_SECRETS_H_
