#pragma once

#include "absl/status/statusor.h"
#include "base/places.h"
#include "broker/mediation/gate.h"
#include "policy/model/env/environment.h"
#include "policy/plan/context.h"

namespace spawnd::broker {

// Learns what plans need to know about this broker, and creates its state directory.
absl::StatusOr<policy::BrokerConfig> GatherConfig(const Places& places, bool system);

// Opens the helpers' programs now, since only those that are there at the start are protected.
absl::StatusOr<StartHelper> HoldHelpers(const policy::BrokerConfig& config);

// This process's environment, for profiles that name a variable in `inherit`.
policy::Variables OwnEnvironment();

}  // namespace spawnd::broker
