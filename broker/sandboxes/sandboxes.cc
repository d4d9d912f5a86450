#include "broker/sandboxes/sandboxes.h"

#include "absl/algorithm/container.h"
#include "audit/writer/store.h"
#include "base/refusal.h"
#include "base/text.h"
#include "broker/broker.h"
#include "broker/sandboxes/managed_sandbox.h"
#include "policy/plan/sameness.h"

namespace spawnd::broker {

Lease::~Lease() { managed->Leave(tenant); }

Sandboxes::Key Sandboxes::KeyOf(const policy::SpawnPlan& plan) {
  const policy::Access& access = plan.access;
  return {access.caller.uid, access.caller.parent_id, access.profile.name, plan.sandbox};
}

absl::StatusOr<std::unique_ptr<Lease>> Sandboxes::Enter(Tenant& tenant, size_t limit,
                                                        std::shared_ptr<ManagedSandbox>& replaced) {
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
  const size_t held = absl::c_count_if(all_, [&](const std::shared_ptr<ManagedSandbox>& managed) {
    return managed->named() && managed != replaced &&
           managed->plan().access.caller.uid == plan.access.caller.uid;
  });
  if (!plan.sandbox.empty() && held >= limit) {
    return Refuse(reason::kLimitExceeded, "a caller may keep ", limit,
                  " named sandboxes. End some with `spawnctl stop`, or raise `concurrent` in "
                  "[[callers]].");
  }
  if (replaced != nullptr) replaced->Retire(why);
  all_.push_back(std::make_shared<ManagedSandbox>(broker_, tenant, /*kept=*/true));
  current_[KeyOf(plan)] = all_.back();
  auto lease = std::make_unique<Lease>(all_.back(), tenant);
  lease->created = true;
  lease->replaced_because = why;
  return lease;
}

absl::StatusOr<std::unique_ptr<Lease>> Sandboxes::Acquire(Tenant& tenant, size_t limit,
                                                          const WaitContext& wait) {
  const policy::SpawnPlan& plan = *tenant.record.plan;
  Backend& backend = broker_.BackendFor(plan.access.profile);
  if (plan.sandbox.empty() && !backend.reuses_runtimes()) {
    auto lease = std::make_unique<Lease>(
        std::make_shared<ManagedSandbox>(broker_, tenant, /*kept=*/false), tenant);
    RETURN_IF_ERROR(lease->managed->Open(backend, wait, nullptr, ""));
    return lease;
  }
  while (true) {
    std::shared_ptr<ManagedSandbox> replaced;
    ASSIGN_OR_RETURN(std::unique_ptr<Lease> lease, Enter(tenant, limit, replaced));
    if (lease->created) {
      // What it left running may hold a port or a lock that the new one will want.
      if (replaced != nullptr && replaced->state().running == 0) replaced->AwaitEnd();
      RETURN_IF_ERROR(lease->managed->Open(backend, wait, replaced.get(), lease->replaced_because));
      return lease;
    }
    const absl::Status opened = lease->managed->AwaitOpen(wait);
    if (opened.ok()) return lease;
    // That its maker gave up is no reason for this one to.
    if (!absl::IsCancelled(opened) || wait.cancelled()) return opened;
  }
}

std::vector<std::shared_ptr<ManagedSandbox>> Sandboxes::All() const {
  const std::lock_guard lock(mutex_);
  return all_;
}

bool Sandboxes::HasNamed() const {
  return absl::c_any_of(All(), [](const auto& managed) { return managed->named(); });
}

size_t Sandboxes::EndEach(Ending why, const std::function<bool(const ManagedSandbox&)>& chosen) {
  std::vector<std::shared_ptr<ManagedSandbox>> manageds = All();
  std::erase_if(manageds, [&chosen](const auto& managed) { return !chosen(*managed); });
  for (const auto& managed : manageds) managed->End(why);
  for (const auto& managed : manageds) managed->AwaitEnd();
  return manageds.size();
}

absl::Status Sandboxes::Stop(const policy::Caller& caller, const std::string& profile,
                             const std::string& name) {
  const Key key = {caller.uid, caller.parent_id, profile, name};
  const auto chosen = [&key](const ManagedSandbox& managed) {
    return managed.named() && KeyOf(managed.plan()) == key;
  };
  if (EndEach(Ending::kStopped, chosen) != 0) return absl::OkStatus();
  return Refuse(reason::kUnknownSandbox, "you have no sandbox named ", Quoted(name),
                " under profile ", Quoted(profile),
                ". It may have ended; `spawnctl ps` lists the others.");
}

void Sandboxes::EndChildrenOf(const std::string& parent_id) {
  broker_.pool.Discard([&](const policy::Caller& caller) { return caller.parent_id == parent_id; });
  EndEach(Ending::kCancelled, [&parent_id](const ManagedSandbox& managed) {
    return managed.plan().access.caller.parent_id == parent_id;
  });
}

void Sandboxes::Close() {
  EndEach(Ending::kShutdown, [](const ManagedSandbox&) { return true; });
}

void Sandboxes::Forget(const ManagedSandbox& managed) {
  if (!managed.kept()) return;
  const std::lock_guard lock(mutex_);
  const auto found = current_.find(KeyOf(managed.plan()));
  if (found != current_.end() && found->second.get() == &managed) current_.erase(found);
  std::erase_if(all_, [&managed](const auto& each) { return each.get() == &managed; });
}

}  // namespace spawnd::broker
