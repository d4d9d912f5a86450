#pragma once

#include "absl/status/statusor.h"
#include "broker/sandboxes/sandboxes.h"
#include "broker/spawn/policy_store.h"
#include "broker/spawn/registry.h"
#include "spawnd/v1/broker.pb.h"

namespace spawnd::broker {

// Loads the policy again, all or nothing, records the outcome, and waits until every running
// sandbox goes by it.
struct Reloader {
  absl::StatusOr<v1::ReloadResponse> Reload(bool stop_revoked) const;

  PolicyStore& policies;
  Registry& registry;
  Sandboxes& sandboxes;
  AuditLog& audit;
  // Whether to tell systemd. A private broker's notification socket, if it has one, is its
  // caller's.
  bool supervised;
};

}  // namespace spawnd::broker
