#include "broker/sandboxes/sandboxes.h"

#include "absl/algorithm/container.h"
#include "audit/writer/store.h"
#include "base/refusal.h"
#include "base/text.h"
#include "broker/sandboxes/managed_sandbox.h"
#include "policy/plan/sameness.h"

namespace spawnd::broker {
namespace {

absl::Status Changed(const policy::SpawnPlan& plan, const std::string& why) {
  return Refuse(reason::kSandboxChanged, "the sandbox ", Quoted(plan.sandbox),
                " that has this sandbox_id cannot run the command: ", why,
                ". To use another, leave sandbox_id out.");
}

// Refuses, as REVOKED, if its processes and files may hold what `now` does not give.
absl::Status CheckNotNarrowed(ManagedSandbox::State state, const SandboxRequest& request) {
  const policy::Profile& now = request.record.plan->access.profile;
  if (state.latest.plan->access.profile == now) return absl::OkStatus();
  auto held = std::make_shared<policy::SpawnPlan>(*state.latest.plan);
  held->offered = std::move(state.offered);
  // A timeout is a command's alone, and a variable's new value is like a rotated secret's.
  held->timeout = now.limits.timeout;
  for (auto& [name, value] : held->access.profile.env.set) {
    if (now.env.set.contains(name)) value = now.env.set.at(name);
  }
  state.latest.plan = std::move(held);
  return request.check_holdings(state.latest);
}

// Why the command needs a new sandbox, or "" if it does not. It is refused if it may have none.
absl::StatusOr<std::string> WhyReplace(const ManagedSandbox& sandbox,
                                       const SandboxRequest& request) {
  const policy::SpawnPlan& plan = *request.record.plan;
  std::string why = policy::WhyNotReusable(sandbox.plan(), plan);
  if (!sandbox.named()) return why;
  const ManagedSandbox::State state = sandbox.state();
  if (request.record.policy->number < state.latest.policy->number &&
      state.latest.plan->access.profile != plan.access.profile) {
    return Refuse(reason::kRevoked, "the policy changed while the spawn was starting, and sandbox ",
                  Quoted(plan.sandbox), " already follows the new one. Try again.");
  }
  // Its commands can read each other's variables, and its proxy cannot tell them apart.
  if (why.empty() && sandbox.brought() != request.brought) {
    why = "its commands brought other values for the secrets that have from_caller";
    for (const auto& [name, secret] : plan.access.profile.secrets)
      if (secret.from_caller) why += " (" + name + ")";
  }
  if (why.empty() && !sandbox.MayCover(plan, request.covers)) why = "it cannot take a new cover";
  const bool moved = sandbox.plan().access.profile.backend != plan.access.profile.backend;
  const absl::Status narrowed = moved ? absl::OkStatus() : CheckNotNarrowed(state, request);
  if (!narrowed.ok()) {
    if (ReasonOf(narrowed) != reason::kRevoked.name) return narrowed;
    why = absl::StrCat("the profile changed, and ", narrowed.message());
  }
  if (why.empty()) return why;
  if (!request.command.sandbox_id().empty()) return Changed(plan, why);
  if (!sandbox.HasProcesses()) return why;
  if (request.command.replace()) return why + ". That ends the processes left in it";
  if (moved || !narrowed.ok())
    return why + ". That ends the processes left in it, once its running commands have ended";
  return Refuse(reason::kSandboxBusy, "sandbox ", Quoted(plan.sandbox),
                " has processes in it, and this command would need a new one: ", why,
                ". To end them, add --replace; or use another name.");
}

}  // namespace

Sandboxes::Key Sandboxes::KeyOf(const policy::SpawnPlan& plan) {
  const policy::Access& access = plan.access;
  return {access.caller.uid, access.caller.parent_id, access.profile.name, plan.sandbox};
}

std::shared_ptr<ManagedSandbox> Sandboxes::Find(const policy::SpawnPlan& plan) const {
  const MutexLock lock(mutex_);
  const auto found = current_.find(KeyOf(plan));
  return found == current_.end() ? nullptr : found->second;
}

absl::StatusOr<std::unique_ptr<SandboxUse>> Sandboxes::Enter(
    SandboxRequest& request, size_t limit, std::shared_ptr<ManagedSandbox>& replaced) {
  const policy::SpawnPlan& plan = *request.record.plan;
  const std::shared_ptr<ManagedSandbox> found = Find(plan);
  const std::string& wanted = request.command.sandbox_id();
  std::unique_lock<std::mutex> turn;
  std::string why;
  if (found != nullptr && !found->ending() && (wanted.empty() || wanted == found->id())) {
    turn = std::unique_lock(found->admitting);
    if (Find(plan) != found) return nullptr;
    ASSIGN_OR_RETURN(why, WhyReplace(*found, request));
    if (why.empty() && found->Enter(request)) {
      return std::make_unique<SandboxUse>(found, request.record.id);
    }
    if (!why.empty()) replaced = found;
  }
  if (!wanted.empty()) return Changed(plan, "it has ended or been replaced");
  const MutexLock lock(mutex_);
  if (current_.contains(KeyOf(plan)) && current_[KeyOf(plan)] != found) return nullptr;
  const size_t held = absl::c_count_if(all_, [&](const std::shared_ptr<ManagedSandbox>& sandbox) {
    return sandbox->named() && sandbox != replaced &&
           sandbox->plan().access.caller.uid == plan.access.caller.uid;
  });
  if (!plan.sandbox.empty() && held >= limit) {
    return Refuse(reason::kLimitExceeded, "a caller may keep ", limit,
                  " named sandboxes. End some with `spawnctl stop`, or raise `concurrent` in "
                  "[[callers]].");
  }
  if (replaced != nullptr) {
    request.replaced_because = request.secrets->Blank(why);
    replaced->Retire(request.replaced_because);
    if (request.command.replace()) replaced->End(Ending::kReplaced, request.replaced_because);
  }
  all_.push_back(
      std::make_shared<ManagedSandbox>(setup_, request, std::bind_front(&Sandboxes::Forget, this)));
  current_[KeyOf(plan)] = all_.back();
  auto use = std::make_unique<SandboxUse>(all_.back(), request.record.id);
  use->created = true;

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
    if (use == nullptr) continue;
    if (use->created) {
      // What it left running may hold a port or a lock that the new one will want.
      if (replaced != nullptr && (replaced->ending() || replaced->state().running == 0))
        replaced->AwaitEnd();
      RETURN_IF_ERROR(use->sandbox().Open(
          backend, serve_nested_, wait, replaced ? replaced->id() : "", request.replaced_because));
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
  std::vector<std::shared_ptr<ManagedSandbox>> named = All();
  std::erase_if(named, [](const auto& sandbox) { return !sandbox->named(); });
  for (const auto& sandbox : named) sandbox->Terminate();
  const absl::Time deadline = MonotonicNow() + kDefaultGrace;
  for (const auto& sandbox : named) {
    while (MonotonicNow() < deadline && sandbox->HasProcesses())
      absl::SleepFor(absl::Milliseconds(20));
  }
  EndEach(Ending::kShutdown, [](const ManagedSandbox&) { return true; });
}

void Sandboxes::Forget(const ManagedSandbox& sandbox) {
  const MutexLock lock(mutex_);
  const auto found = current_.find(KeyOf(sandbox.plan()));
  if (found != current_.end() && found->second.get() == &sandbox) current_.erase(found);
  std::erase_if(all_, [&sandbox](const auto& each) { return each.get() == &sandbox; });
}

}  // namespace spawnd::broker
