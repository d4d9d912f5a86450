#pragma once

#include <memory>

#include "absl/status/status.h"
#include "broker/accept/session.h"
#include "broker/flags.h"
#include "broker/sandboxes/local/backend.h"

namespace spawnd::broker {

// Owns the broker's parts, and gives each the others that it uses. Only main() and tests see it.
class Broker {
 public:
  // An empty `policy_path` stands for the built-in policy. `share_socket` is told, at each load,
  // whether other users may connect.
  Broker(policy::BrokerConfig broker_config, const std::string& policy_path, const Flags& flags,
         StartHelper start_helper, std::function<void(bool)> share_socket);

  // Ends every spawn and sandbox, and waits for that.
  void Stop();

  // Whether a new broker would have a policy if this one has, and forget no flood.
  bool IsReplaceable() { return !policies.IsIrreplaceable() && !audit.IsStrained(); }

  const policy::BrokerConfig config;
  Event stopping;
  AuditLog audit;
  const Homes homes{config};
  Projects projects{config};
  const std::shared_ptr<LocalBackend> local = std::make_shared<LocalBackend>();
  PolicyStore policies;
  Approvals approvals{config, audit, [this] { return policies.Current(); }};
  Registry registry;
  Guards guards{config, *local, audit};
  Pool pool;
  Sandboxes sandboxes;
  RpcHelpers rpc_helpers;
  const Spawner spawner;
  const Reloader reloader;
  const Queries queries;
  SessionSetup sessions;
};

}  // namespace spawnd::broker
