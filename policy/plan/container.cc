#include "base/refusal.h"
#include "policy/plan/backend.h"

namespace spawnd::policy {

absl::Status PlanContainer(const Request&, const BrokerFacts&, const Guard&, SpawnPlan&) {
  return Refuse(reason::kCannotEnforce, "this version of spawnd has no container backend");
}

}  // namespace spawnd::policy
