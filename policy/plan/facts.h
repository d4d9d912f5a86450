#ifndef SPAWND_POLICY_PLAN_FACTS_H_
#define SPAWND_POLICY_PLAN_FACTS_H_

#include "base/places.h"
#include "policy/plan/context.h"

namespace spawnd::policy {

// What a broker would know if it had this process's account, environment and programs.
BrokerFacts FactsOfThisProcess(const Places& places, bool system);

}  // namespace spawnd::policy

#endif  // SPAWND_POLICY_PLAN_FACTS_H_
