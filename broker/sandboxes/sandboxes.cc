#include "broker/sandboxes/sandboxes.h"

#include "absl/algorithm/container.h"
#include "audit/writer/store.h"
#include "base/refusal.h"
#include "base/text.h"
#include "broker/sandboxes/managed_sandbox.h"
#include "policy/plan/sameness.h"

namespace spawnd::broker {

Sandboxes::Key Sandboxes::KeyOf(const policy::SpawnPlan& plan) {
  const policy::Access& access = plan.access;
  return {access.caller.uid, access.caller.parent_id, access.profile.name, plan.sandbox};
}

absl::StatusOr<std::unique_ptr<SandboxUse>> Sandboxes::Enter(
    SandboxRequest& request, size_t limit, std::shared_ptr<ManagedSandbox>& replaced) {
  const policy::SpawnPlan& plan = *request.record.plan;
  const MutexLock lock(mutex_);
  std::string why;
  if (const auto found = current_.find(KeyOf(plan)); found != current_.end()) {
    const SpawnRecord latest = found->second->state().latest;
    why = policy::WhyNotReusable(*latest.plan, plan);
    if (!why.empty() && !plan.sandbox.empty() &&
        request.record.policy->number < latest.policy->number) {
      return Refuse(reason::kRevoked,
                    "the policy changed while the spawn was starting, and sandbox ",
                    Quoted(plan.sandbox), " already follows the new one. Try again.");
    }
    if (why.empty() && found->second->Enter(request)) {
      return std::make_unique<SandboxUse>(found->second, request.record.id);
    }
    if (!why.empty()) replaced = found->second;
  }
  const size_t held = absl::c_count_if(all_, [&](const std::shared_ptr<ManagedSandbox>& sandbox) {
    return sandbox->named() && sandbox != replaced &&
           sandbox->plan().access.caller.uid == plan.access.caller.uid;
  });
  if (!plan.sandbox.empty() && held >= limit) {
    return Refuse(reason::kLimitExceeded, "a caller may keep ", limit,
                  " named sandboxes. End some with `spawnctl stop`, or raise `concurrent` in "
                  "[[callers]].");
  }
  if (replaced != nullptr) replaced->Retire(request.secrets->Blank(why));
  all_.push_back(
      std::make_shared<ManagedSandbox>(setup_, request, std::bind_front(&Sandboxes::Forget, this)));
  current_[KeyOf(plan)] = all_.back();
  auto use = std::make_unique<SandboxUse>(all_.back(), request.record.id);
  use->created = true;
  use->replaced_because = why;
  return use;
}

absl::StatusOr<std::unique_ptr<SandboxUse>> Sandboxes::Acquire(SandboxRequest& request,
                                                               size_t limit,
                                                               const WaitContext& wait) {
  const policy::SpawnPlan& plan = *request.record.plan;
  Backend& backend = *backends_.at(plan.access.profile.backend.type);
  if (plan.sandbox.empty() && !backend.reuses_runtimes()) {
    auto use = std::make_unique<SandboxUse>(
        std::make_shared<ManagedSandbox>(setup_, request, nullptr), request.record.id);
    RETURN_IF_ERROR(use->sandbox().Open(backend, serve_nested_, wait, "", ""));
    return use;
  }
  while (true) {
    std::shared_ptr<ManagedSandbox> replaced;
    ASSIGN_OR_RETURN(std::unique_ptr<SandboxUse> use, Enter(request, limit, replaced));
    if (use->created) {
      // What it left running may hold a port or a lock that the new one will want.
      if (replaced != nullptr && replaced->state().running == 0) replaced->AwaitEnd();
      RETURN_IF_ERROR(use->sandbox().Open(backend, serve_nested_, wait,
                                          replaced ? replaced->id() : "",
                                          request.secrets->Blank(use->replaced_because)));
      return use;
    }
    const absl::Status opened = use->sandbox().AwaitOpen(wait);
    if (opened.ok()) return use;
    // If only the command that was making it gave up, this one makes another.
    if (!absl::IsCancelled(opened) || wait.cancelled()) return opened;
  }
}

std::vector<std::shared_ptr<ManagedSandbox>> Sandboxes::All() const {
  const MutexLock lock(mutex_);
  return all_;
}

bool Sandboxes::HasNamed() const {
  return absl::c_any_of(All(), [](const auto& sandbox) { return sandbox->named(); });
}

size_t Sandboxes::EndEach(Ending why, const std::function<bool(const ManagedSandbox&)>& chosen) {
  std::vector<std::shared_ptr<ManagedSandbox>> chosen_ones = All();
  std::erase_if(chosen_ones, [&chosen](const auto& sandbox) { return !chosen(*sandbox); });
  for (const auto& sandbox : chosen_ones) sandbox->End(why);
  for (const auto& sandbox : chosen_ones) sandbox->AwaitEnd();
  return chosen_ones.size();
}

absl::Status Sandboxes::Stop(const policy::Caller& caller, const std::string& profile,
                             const std::string& name) {
  const Key key = {caller.uid, caller.parent_id, profile, name};
  const auto chosen = [&key](const ManagedSandbox& sandbox) {
    return sandbox.named() && KeyOf(sandbox.plan()) == key;
  };
  if (EndEach(Ending::kStopped, chosen) != 0) return absl::OkStatus();
  return Refuse(reason::kUnknownSandbox, "you have no sandbox named ", Quoted(name),
                " under profile ", Quoted(profile),
                ". It may have ended; `spawnctl ps` lists the others.");
}

void Sandboxes::EndChildrenOf(const std::string& parent_id) {
  EndEach(Ending::kCancelled, [&parent_id](const ManagedSandbox& sandbox) {
    return sandbox.plan().access.caller.parent_id == parent_id;
  });
}

void Sandboxes::Close() {
  EndEach(Ending::kShutdown, [](const ManagedSandbox&) { return true; });
}

void Sandboxes::Forget(const ManagedSandbox& sandbox) {
  const MutexLock lock(mutex_);
  const auto found = current_.find(KeyOf(sandbox.plan()));
  if (found != current_.end() && found->second.get() == &sandbox) current_.erase(found);
  std::erase_if(all_, [&sandbox](const auto& each) { return each.get() == &sandbox; });
}

}  // namespace spawnd::broker
