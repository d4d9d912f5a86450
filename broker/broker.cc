#include "broker/broker.h"

#include "broker/facts.h"

namespace spawnd::broker {

absl::StatusOr<std::unique_ptr<Broker>> Broker::Start(const Places& places, bool system,
                                                      const Listener* listener) {
  ASSIGN_OR_RETURN(policy::BrokerFacts facts, GatherFacts(places, system));
  auto broker = std::make_unique<Broker>(std::move(facts), places.policy);
  RETURN_IF_ERROR(Check(broker->stopping.fd(), "cannot create an event"));
  ASSIGN_OR_RETURN(broker->gate_program, FindProgram("spawnd-gate"));
  broker->listener = listener;
  RETURN_IF_ERROR(broker->LoadPolicy());
  RETURN_IF_ERROR(broker->local.Start());
  return broker;
}

absl::Status Broker::LoadPolicy() {
  RETURN_IF_ERROR(policies.Load());
  const bool has_callers = policies.Current()->policy().callers.has_value();
  if (listener != nullptr) listener->SetShared(facts.system || has_callers);
  return absl::OkStatus();
}

Broker::Broker(policy::BrokerFacts broker_facts, const std::string& policy_path)
    : facts(std::move(broker_facts)),
      environment(OwnEnvironment()),
      policies(policy_path, facts),
      audit(facts) {}

}  // namespace spawnd::broker
