#include "broker/spawn/registry.h"

#include "base/refusal.h"
#include "base/text.h"

namespace spawnd::broker {

Registry::Place::~Place() {
  const MutexLock lock(registry_.mutex_);
  registry_.Release(entry_->uid, "");
  if (!entry_->profile.empty()) registry_.Release(entry_->uid, entry_->profile);
  registry_.entries_.erase(entry_);
  if (registry_.entries_.empty()) registry_.emptied_.SignalAll();
}

absl::Status Registry::Place::Claim(const policy::Profile& profile) {
  const MutexLock lock(registry_.mutex_);
  size_t& running = registry_.counts_[{entry_->uid, profile.name}];
  if (profile.limits.concurrent && running >= *profile.limits.concurrent) {
    return Refuse(reason::kLimitExceeded, "a caller may run ", *profile.limits.concurrent,
                  " spawns of profile ", Quoted(profile.name),
                  " at once (limits.concurrent). Wait for one to end, or raise the limit.");
  }
  ++running;
  entry_->profile = profile.name;
  return absl::OkStatus();
}

void Registry::Place::Publish(Running running, Supervisor& supervisor) {
  const MutexLock lock(registry_.mutex_);
  entry_->running = std::move(running);
  entry_->supervisor = &supervisor;
}

absl::StatusOr<std::unique_ptr<Registry::Place>> Registry::Admit(uid_t uid, size_t limit) {
  const MutexLock lock(mutex_);
  if (closed_) return Refuse(reason::kShuttingDown, "the broker is stopping. Try again.");
  size_t& running = counts_[{uid, ""}];
  if (running >= limit) {
    return Refuse(reason::kLimitExceeded, "a caller may run ", limit,
                  " spawns at once, with their descendants. Wait for some to end, or raise "
                  "`concurrent` in [[callers]].");
  }
  ++running;
  ++admitted_;
  return std::make_unique<Place>(*this, entries_.insert(entries_.end(), {uid}));
}

void Registry::Release(uid_t uid, const std::string& profile) {
  if (--counts_[{uid, profile}] == 0) counts_.erase({uid, profile});
}

std::vector<Registry::Running> Registry::List() const {
  std::vector<Running> running;
  const MutexLock lock(mutex_);
  for (const Entry& entry : entries_) {
    if (entry.supervisor != nullptr) running.push_back(entry.running);
  }
  return running;
}

void Registry::With(const std::string& spawn_id,
                    absl::FunctionRef<void(const SpawnRecord&, Supervisor&)> act) const {
  const MutexLock lock(mutex_);
  for (const Entry& entry : entries_) {
    if (entry.supervisor == nullptr || entry.running.record->id != spawn_id) continue;
    return act(*entry.running.record, *entry.supervisor);
  }
}

std::optional<uint64_t> Registry::Idle() const {
  const MutexLock lock(mutex_);
  return entries_.empty() ? std::optional(admitted_) : std::nullopt;
}

bool Registry::CloseIfIdleSince(uint64_t mark) {
  const MutexLock lock(mutex_);
  closed_ = admitted_ == mark;
  return closed_;
}

void Registry::Close() {
  MutexLock lock(mutex_);
  closed_ = true;
  while (!entries_.empty()) emptied_.Wait(mutex_);
}

}  // namespace spawnd::broker
