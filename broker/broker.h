#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "audit/writer/audit_log.h"
#include "base/daemon/event.h"
#include "base/places.h"
#include "broker/accept/fd_quota.h"
#include "broker/accept/listener.h"
#include "broker/accept/quotas.h"
#include "broker/cache/pool.h"
#include "broker/flags.h"
#include "broker/sandboxes/local/backend.h"
#include "broker/sandboxes/sandboxes.h"
#include "broker/spawn/policy_store.h"
#include "broker/spawn/registry.h"
#include "policy/model/env/environment.h"
#include "policy/plan/context.h"

namespace spawnd::broker {

// What every call shares. Each part is constant or safe to use from any thread.
struct Broker {
  // Loads the policy, which is the built-in one if `places` names none, and starts the launcher.
  // A private broker has no `listener`.
  static absl::StatusOr<std::unique_ptr<Broker>> Start(const Places& places, const Flags& flags,
                                                       const Listener* listener);

  Broker(policy::BrokerConfig broker_config, const std::string& policy_path, const Flags& flags);

  // All or nothing: after an error, the policy that was in force still is.
  absl::Status LoadPolicy();

  // The policy in force. While there is none, each call tries its files again, and says as much of
  // the cause as `caller` may know.
  absl::StatusOr<std::shared_ptr<const LoadedPolicy>> PolicyFor(const policy::Caller& caller);

  Backend& BackendFor(const policy::Profile& profile);

  const policy::BrokerConfig config;
  const policy::Variables environment;
  const absl::Time start_time = absl::Now();
  const Listener* listener = nullptr;
  std::string gate_program;
  absl::StatusOr<std::string> proxy_program = FindProgram("spawnd-proxy");
  PolicyStore policies;
  AuditLog audit;
  Registry registry;
  // Those of each uid and all of its workers.
  Tally connections;
  InFlightFdQuota unread;
  LocalBackend local;
  Pool pool;
  std::unique_ptr<Backend> ssh;
  std::unique_ptr<Backend> container;
  Sandboxes sandboxes{*this};
  // How many reloads have stopped revoked spawns.
  std::atomic<unsigned> revocations = 0;
  // Raised when the broker is asked to stop.
  Event stopping;
};

}  // namespace spawnd::broker
