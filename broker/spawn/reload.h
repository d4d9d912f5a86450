#pragma once

#include "absl/status/status.h"
#include "audit/writer/spawn_record.h"
#include "broker/broker.h"

namespace spawnd::v1 {
class ReloadResponse;
}

namespace spawnd::broker {

// Loads the policy again for the broker's owner, all or nothing, and records the outcome.
absl::Status Reload(Broker& broker, bool stop_revoked, v1::ReloadResponse& response);

// Refuses, as REVOKED, a spawn that the policy now in force would not grant as it stands.
absl::Status CheckStillGranted(const Broker& broker, const SpawnRecord& spawn);

}  // namespace spawnd::broker
