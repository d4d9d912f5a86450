#include "broker/spawn/policy_store.h"

#include "base/ipc/socket.h"
#include "base/refusal.h"
#include "base/status.h"
#include "base/text.h"
#include "broker/secrets/impersonation.h"
#include "policy/model/load/load.h"
#include "policy/plan/revocation.h"

namespace spawnd::broker {

absl::StatusOr<policy::Policy> PolicyStore::Read() const {
  if (path_.empty()) return policy::BuiltinPolicy();
  const auto load = [this]() -> absl::StatusOr<policy::Policy> {
    ASSIGN_OR_RETURN(auto ends, SocketPair());
    ASSIGN_OR_RETURN(const Process parser, start_helper_("spawnd-policy", {ends.second.get()}));
    ends.second.Reset();
    return policy::LoadThrough(ends.first.get(), path_, config_.owner, config_.system);
  };
  absl::StatusOr<policy::Policy> loaded = load();
  if (loaded.ok() || !ReasonOf(loaded.status()).empty()) return loaded;
  return Refuse(reason::kLimitExceeded, "cannot load the policy: ", loaded.status().message(),
                ". Wait for spawns to end, or raise the broker's limits.");
}

absl::Status PolicyStore::Load() {
  const MutexLock one_at_a_time(loading_);
  auto loaded = std::make_shared<const LoadedPolicy>(Read(), config_, watcher_);
  MutexLock lock(mutex_);
  // The old one is freed after the lock is released, since that can take long.
  std::shared_ptr<const LoadedPolicy> old = current_;
  if (loaded->problem().ok() || old == nullptr || !old->problem().ok()) current_ = loaded;
  lock.Unlock();
  if (loaded->problem().ok()) on_load_(*loaded);
  return loaded->problem();
}

absl::StatusOr<std::shared_ptr<const LoadedPolicy>> PolicyStore::For(const policy::Caller& caller) {
  if (auto loaded = Current(); loaded->problem().ok()) return loaded;
  const absl::Status again = Load();
  if (again.ok()) return Current();
  if (!policy::IsOwner(caller, config_)) {
    return Refuse(reason::kInvalidPolicy,
                  "the broker has no valid policy. Tell its administrator.");
  }
  return Refuse(reason::kInvalidPolicy, "the broker has no valid policy: ", again.message(),
                ". Write or mend it (see spawnd-policy(5)), and try again.");
}

absl::Status PolicyStore::CheckStillGranted(const audit::SpawnRecord& spawn) const {
  const policy::Access& old = spawn.plan->access;
  const std::shared_ptr<const LoadedPolicy> loaded = Current();
  const absl::StatusOr<policy::Access> now =
      policy::Authorize(loaded->policy(), old.caller, old.profile.name, config_, LookUpAccount);
  if (absl::IsResourceExhausted(now.status())) return now.status();
  if (!now.ok()) {
    return Refuse(reason::kRevoked, "its caller may no longer use profile ",
                  Quoted(old.profile.name));
  }
  const Impersonation rights(*now, config_);
  ASSIGN_OR_RETURN(const auto protected_paths, loaded->planner().ProtectedPaths(*now));
  const policy::PathChecker checker(*now, config_, *protected_paths, rights.views(), "");
  return policy::CheckStillGranted(*spawn.plan, spawn.secret_names, *now, checker);
}

bool PolicyStore::IsIrreplaceable() const {
  const std::shared_ptr<const LoadedPolicy> loaded = Current();
  return loaded->problem().ok() && policy::FilesHaveChanged(loaded->policy()) && !Read().ok();
}

std::shared_ptr<const LoadedPolicy> PolicyStore::Current() const {
  const MutexLock lock(mutex_);
  return current_;
}

}  // namespace spawnd::broker
