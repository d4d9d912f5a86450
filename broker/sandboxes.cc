#include "broker/sandboxes.h"

#include "absl/algorithm/container.h"
#include "base/refusal.h"
#include "base/text.h"
#include "broker/audit_store.h"
#include "broker/broker.h"
#include "broker/keeper.h"
#include "policy/plan/sameness.h"

namespace spawnd::broker {

Lease::~Lease() { keeper->Leave(tenant); }

Sandboxes::Key Sandboxes::KeyOf(const policy::SpawnPlan& plan) {
  const policy::Access& access = plan.access;
  return {access.caller.uid, access.caller.parent_id, access.profile.name, plan.sandbox};
}

absl::StatusOr<std::unique_ptr<Lease>> Sandboxes::Enter(Tenant& tenant, size_t limit,
                                                        std::shared_ptr<Keeper>& replaced) {
  const policy::SpawnPlan& plan = *tenant.record.plan;
  const std::lock_guard lock(mutex_);
  std::string why;
  if (const auto found = current_.find(KeyOf(plan)); found != current_.end()) {
    const SpawnRecord latest = found->second->state().latest;
    why = policy::WhyNotReusable(*latest.plan, plan);
    if (!why.empty() && !plan.sandbox.empty() &&
        tenant.record.policy->number < latest.policy->number) {
      return Refuse(reason::kRevoked,
                    "the policy changed while the spawn was starting, and sandbox ",
                    Quoted(plan.sandbox), " already follows the new one. Try again.");
    }
    if (why.empty() && found->second->Enter(tenant)) {
      return std::make_unique<Lease>(found->second, tenant);
    }
    if (!why.empty()) replaced = found->second;
  }
  const size_t held = absl::c_count_if(all_, [&](const std::shared_ptr<Keeper>& keeper) {
    return keeper->named() && keeper != replaced &&
           keeper->plan().access.caller.uid == plan.access.caller.uid;
  });
  if (!plan.sandbox.empty() && held >= limit) {
    return Refuse(reason::kLimitExceeded, "a caller may keep ", limit,
                  " named sandboxes. End some with `spawnctl stop`, or raise `concurrent` in "
                  "[[callers]].");
  }
  if (replaced != nullptr) replaced->Retire(why);
  all_.push_back(std::make_shared<Keeper>(broker_, tenant, /*kept=*/true));
  current_[KeyOf(plan)] = all_.back();
  auto lease = std::make_unique<Lease>(all_.back(), tenant);
  lease->created = true;
  lease->replaced_because = why;
  return lease;
}

absl::StatusOr<std::unique_ptr<Lease>> Sandboxes::Acquire(Tenant& tenant, size_t limit,
                                                          Interruptions interruptions) {
  const policy::SpawnPlan& plan = *tenant.record.plan;
  Backend& backend = broker_.BackendFor(plan.access.profile);
  if (plan.sandbox.empty() && !backend.reuses_sites()) {
    auto lease =
        std::make_unique<Lease>(std::make_shared<Keeper>(broker_, tenant, /*kept=*/false), tenant);
    RETURN_IF_ERROR(lease->keeper->Open(backend, interruptions, nullptr, ""));
    return lease;
  }
  while (true) {
    std::shared_ptr<Keeper> replaced;
    ASSIGN_OR_RETURN(std::unique_ptr<Lease> lease, Enter(tenant, limit, replaced));
    if (lease->created) {
      // What it left running may hold a port or a lock that the new one will want.
      if (replaced != nullptr && replaced->state().running == 0) replaced->AwaitEnd();
      RETURN_IF_ERROR(
          lease->keeper->Open(backend, interruptions, replaced.get(), lease->replaced_because));
      return lease;
    }
    const absl::Status opened = lease->keeper->AwaitOpen(interruptions);
    if (opened.ok()) return lease;
    // That its maker gave up is no reason for this one to.
    const bool wanted =
        absl::c_none_of(interruptions, [](const Event* event) { return event->raised(); });
    if (!absl::IsCancelled(opened) || !wanted) return opened;
  }
}

std::vector<std::shared_ptr<Keeper>> Sandboxes::All() const {
  const std::lock_guard lock(mutex_);
  return all_;
}

bool Sandboxes::HasNamed() const {
  return absl::c_any_of(All(), [](const auto& keeper) { return keeper->named(); });
}

size_t Sandboxes::EndEach(Ending why, const std::function<bool(const Keeper&)>& chosen) {
  std::vector<std::shared_ptr<Keeper>> keepers = All();
  std::erase_if(keepers, [&chosen](const auto& keeper) { return !chosen(*keeper); });
  for (const auto& keeper : keepers) keeper->End(why);
  for (const auto& keeper : keepers) keeper->AwaitEnd();
  return keepers.size();
}

absl::Status Sandboxes::Stop(const policy::Caller& caller, const std::string& profile,
                             const std::string& name) {
  const Key key = {caller.uid, caller.parent_id, profile, name};
  const auto chosen = [&key](const Keeper& keeper) {
    return keeper.named() && KeyOf(keeper.plan()) == key;
  };
  if (EndEach(Ending::kStopped, chosen) != 0) return absl::OkStatus();
  return Refuse(reason::kUnknownSandbox, "you have no sandbox named ", Quoted(name),
                " under profile ", Quoted(profile),
                ". It may have ended; `spawnctl ps` lists the others.");
}

void Sandboxes::EndChildrenOf(const std::string& parent_id) {
  broker_.pool.Discard([&](const policy::Caller& caller) { return caller.parent_id == parent_id; });
  EndEach(Ending::kCancelled, [&parent_id](const Keeper& keeper) {
    return keeper.plan().access.caller.parent_id == parent_id;
  });
}

void Sandboxes::Close() {
  EndEach(Ending::kShutdown, [](const Keeper&) { return true; });
}

void Sandboxes::Forget(const Keeper& keeper) {
  if (!keeper.kept()) return;
  const std::lock_guard lock(mutex_);
  const auto found = current_.find(KeyOf(keeper.plan()));
  if (found != current_.end() && found->second.get() == &keeper) current_.erase(found);
  std::erase_if(all_, [&keeper](const auto& each) { return each.get() == &keeper; });
}

}  // namespace spawnd::broker
