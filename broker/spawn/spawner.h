#pragma once

#include <memory>

#include "broker/cache/pool.h"
#include "broker/mediation/approvals.h"
#include "broker/sandboxes/guard/guards.h"
#include "broker/sandboxes/sandboxes.h"
#include "broker/spawn/policy_store.h"
#include "broker/spawn/registry.h"
#include "broker/spawn/spawn_call.h"
#include "broker/state/homes.h"
#include "broker/state/projects.h"

namespace spawnd::broker {

struct Spawner {
  // Returns at once, and takes the call to its last event on a thread of its own.
  void Start(std::shared_ptr<SpawnCall> call) const;

  const policy::BrokerConfig& config;
  const policy::Variables environment;  // The broker's own, for env.inherit.
  PolicyStore& policies;
  Registry& registry;
  Pool& pool;
  Sandboxes& sandboxes;
  Guards& guards;
  const Homes& homes;
  Projects& projects;
  AuditLog& audit;
  Approvals& approvals;
  const Event& stopping;
};

}  // namespace spawnd::broker
