#include "broker/broker.h"

#include "base/daemon/log.h"
#include "base/refusal.h"
#include "broker/config.h"

namespace spawnd::broker {

absl::StatusOr<std::unique_ptr<Broker>> Broker::Start(const Places& places, const Flags& flags,
                                                      const Listener* listener) {
  ASSIGN_OR_RETURN(policy::BrokerConfig config, GatherConfig(places, flags.system));
  auto broker = std::make_unique<Broker>(std::move(config), places.policy, flags);
  RETURN_IF_ERROR(Check(broker->stopping.fd(), "cannot create an event"));
  ASSIGN_OR_RETURN(broker->gate_program, FindProgram("spawnd-gate"));
  broker->listener = listener;
  if (const absl::Status loaded = broker->LoadPolicy(); !loaded.ok()) {
    // Under socket activation a caller is waiting, and to exit would tell it nothing.
    if (listener == nullptr || !listener->activated()) return loaded;
    Log(Level::kError, "refusing every spawn until the policy loads: ", loaded.message());
  }
  RETURN_IF_ERROR(broker->local.Start());
  broker->ssh = MakeSshBackend(broker->config);
  broker->container = MakeContainerBackend(broker->config);
  RETURN_IF_ERROR(broker->audit.StartUpkeep());
  return broker;
}

absl::Status Broker::LoadPolicy() {
  RETURN_IF_ERROR(policies.Load());
  pool.Clear();
  audit.Loaded(*policies.Current()->version());
  const bool has_callers = policies.Current()->policy().callers.has_value();
  if (listener != nullptr) listener->SetShared(config.system || has_callers);
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const LoadedPolicy>> Broker::PolicyFor(
    const policy::Caller& caller) {
  std::shared_ptr<const LoadedPolicy> loaded = policies.Current();
  if (loaded->problem().ok()) return loaded;
  const absl::Status again = LoadPolicy();
  if (again.ok()) return policies.Current();
  if (!policy::IsOwner(caller, config)) {
    return Refuse(reason::kInvalidPolicy,
                  "the broker has no valid policy. Tell its administrator.");
  }
  return Refuse(reason::kInvalidPolicy, "the broker has no valid policy: ", again.message(),
                ". Write or mend it (see spawnd-policy(5)), and try again.");
}

Backend& Broker::BackendFor(const policy::Profile& profile) {
  using Type = policy::Backend::Type;
  const Type type = profile.backend.type;
  return type == Type::kSsh ? *ssh : type == Type::kContainer ? *container : local;
}

Broker::Broker(policy::BrokerConfig broker_config, const std::string& policy_path,
               const Flags& flags)
    : config(std::move(broker_config)),
      environment(OwnEnvironment()),
      policies(policy_path, config),
      audit(config, flags.retention),
      pool(local, flags.prepared) {}

}  // namespace spawnd::broker
