#include "broker/spawn/policy_store.h"

#include "absl/strings/cord.h"
#include "base/ipc/socket.h"
#include "base/refusal.h"
#include "base/status.h"
#include "policy/model/load/load.h"
#include "policy/plan/revocation.h"
#include "sandbox/host/worker_job.h"

namespace spawnd::broker {
namespace {

constexpr int kParserPatienceSeconds = 20;

}  // namespace

template <typename T>
absl::StatusOr<T> PolicyStore::WithParser(absl::FunctionRef<absl::StatusOr<T>(int)> parse) const {
  const auto load = [&]() -> absl::StatusOr<T> {
    ASSIGN_OR_RETURN(auto ends, SocketPair());
    RETURN_IF_ERROR(sandbox::LimitWaiting(ends.first.get(), kParserPatienceSeconds));
    ASSIGN_OR_RETURN(const Process parser, start_helper_("spawnd-policy", {ends.second.get()}));
    ends.second.Reset();
    return parse(ends.first.get());
  };
  absl::StatusOr<T> loaded = load();
  if (loaded.ok() || !ReasonOf(loaded.status()).empty()) return loaded;
  return Refuse(reason::kLimitExceeded, "cannot load the policy: ", loaded.status().message(),
                ". Wait for spawns to end, or raise the broker's limits.");
}

absl::StatusOr<policy::Policy> PolicyStore::Read() const {
  if (path_.empty()) return policy::BuiltinPolicy();
  return WithParser<policy::Policy>(
      [this](int fd) { return policy::LoadThrough(fd, path_, config_.owner, config_.system); });
}

absl::StatusOr<SharedCeiling> PolicyStore::CurrentCeiling() const {
  std::vector<policy::Problem> problems;
  const std::optional<std::string> text = policy::ReadCeiling(problems);
  if (!text && !problems.empty() && IsShortage(errno))
    return Refuse(reason::kLimitExceeded, problems[0].ToString(), ". Wait for spawns to end.");
  RETURN_IF_ERROR(policy::CeilingVerdict(problems));
  if (!text) return SharedCeiling();
  MutexLock lock(mutex_);
  if (ceiling_ == nullptr || ceiling_->text != *text) {
    lock.Unlock();
    const auto parse = [&text](int fd) { return policy::ParseCeilingThrough(fd, *text); };
    ASSIGN_OR_RETURN(policy::Ceiling parsed, WithParser<policy::Ceiling>(parse));
    lock.Lock();
    ceiling_ = std::make_shared<const policy::Ceiling>(std::move(parsed));
  }
  RETURN_IF_ERROR(policy::CheckBroker(*ceiling_, config_));
  return ceiling_;
}

std::set<gid_t> PolicyStore::GroupsLeft(uid_t uid) {
  const std::vector<gid_t> listed = FindUser(uid).value_or(Account()).groups;
  const MutexLock lock(mutex_);
  members_[uid].ever_listed.insert(listed.begin(), listed.end());
  std::set<gid_t> left = members_[uid].ever_listed;
  for (const gid_t group : listed) left.erase(group);
  return left;
}

absl::Status PolicyStore::Load(std::shared_ptr<const PolicyTerm>* ended) {
  const MutexLock one_at_a_time(loading_);
  const auto term = std::make_shared<PolicyTerm>();
  absl::StatusOr<policy::Policy> read = Read();
  if (term->over.fd() < 0) {
    read = Refuse(reason::kLimitExceeded,
                  "the broker has too many open files. Wait for spawns to end.");
  }
  MutexLock lock(mutex_);
  const std::map<uid_t, Member> members = read.ok() ? members_ : std::map<uid_t, Member>();
  lock.Unlock();
  for (const auto& [uid, member] : members) {
    for (const gid_t group : GroupsLeft(uid)) read->departures.emplace(uid, group);
  }
  const auto loaded = std::make_shared<const LoadedPolicy>(
      std::move(read), config_, watcher_, backend_, [this] { return CurrentCeiling(); });
  term->policy = loaded;
  lock.Lock();
  // The old one is freed after the lock is released, since that can take long.
  const std::shared_ptr<const LoadedPolicy> old = current_;
  ceiling_ = nullptr;  // So that its users are looked up again too.
  if (loaded->problem().ok() || old == nullptr || !old->problem().ok()) current_ = loaded;
  const auto last = loaded->problem().ok() ? std::exchange(term_, term) : nullptr;
  lock.Unlock();
  if (last != nullptr) {
    last->next = term;
    last->over.Raise();
  }
  if (ended != nullptr) *ended = last;
  if (loaded->problem().ok()) on_load_(*loaded);
  return loaded->problem();
}

absl::StatusOr<std::shared_ptr<const LoadedPolicy>> PolicyStore::For(const policy::Caller& caller) {
  if (auto loaded = Current(); loaded->problem().ok()) {
    if ((!loaded->policy().callers && policy::IsOwner(caller, config_)) ||
        caller.parent != nullptr || !policy::IsKnown(loaded->policy(), caller, config_)) {
      return loaded;
    }
    MutexLock lock(mutex_);
    std::vector<gid_t> groups = caller.groups;
    groups.push_back(caller.gid);
    const bool seen = std::exchange(members_[caller.uid].last_seen_with, groups) == groups;
    lock.Unlock();
    if (!seen) GroupsLeft(caller.uid);
    return loaded;
  }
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
  const std::shared_ptr<const LoadedPolicy> loaded = Current();
  return loaded->Revisit(spawn.plan->access, [&](const auto& now, const auto& checker) {
    RETURN_IF_ERROR(loaded->CheckCeiling(now));
    return policy::CheckStillGranted(*spawn.plan, spawn.secret_names, now, checker);
  });
}

absl::Status PolicyStore::CheckHoldsNoMore(const audit::SpawnRecord& spawn) const {
  const std::shared_ptr<const LoadedPolicy> loaded = Current();
  return loaded->Revisit(spawn.plan->access, [&](const auto& now, const auto& checker) {
    // No named sandbox is replaced for a ceiling that is only half written.
    if (absl::Status above = loaded->CheckCeiling(now); absl::IsPermissionDenied(above))
      return above;
    return policy::CheckHoldsNoMore(*spawn.plan, spawn.secret_names, now, checker);
  });
}

absl::Status WithMessage(const absl::Status& status, const std::string& message) {
  absl::Status result(status.code(), message);
  status.ForEachPayload(
      [&](absl::string_view key, const absl::Cord& value) { result.SetPayload(key, value); });
  return result;
}

absl::Status PolicyStore::Advise(const absl::Status& refusal) const {
  return WithMessage(refusal, Current()->Advise(ReasonOf(refusal), refusal.message()));
}

bool PolicyStore::IsIrreplaceable() const {
  const std::shared_ptr<const LoadedPolicy> loaded = Current();
  return loaded->problem().ok() && policy::FilesHaveChanged(loaded->policy()) && !Read().ok();
}

std::shared_ptr<const PolicyTerm> PolicyStore::Term() const {
  const MutexLock lock(mutex_);
  return term_;
}

std::shared_ptr<const LoadedPolicy> PolicyStore::Current() const {
  const MutexLock lock(mutex_);
  return current_;
}

}  // namespace spawnd::broker
