#include "broker/broker.h"

#include "broker/facts.h"

namespace spawnd::broker {

absl::StatusOr<std::unique_ptr<Broker>> Broker::Start(const Places& places) {
  ASSIGN_OR_RETURN(policy::BrokerFacts facts, GatherFacts(places));
  auto broker = std::make_unique<Broker>(std::move(facts), places.policy);
  RETURN_IF_ERROR(Check(broker->stopping.fd(), "cannot create an event"));
  ASSIGN_OR_RETURN(broker->gate_program, FindProgram("spawnd-gate"));
  RETURN_IF_ERROR(broker->policies.Load());
  RETURN_IF_ERROR(broker->local.Start());
  return broker;
}

Broker::Broker(policy::BrokerFacts broker_facts, const std::string& policy_path)
    : facts(std::move(broker_facts)),
      environment(OwnEnvironment()),
      policies(policy_path, facts),
      audit(facts) {}

}  // namespace spawnd::broker
