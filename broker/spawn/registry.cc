#include "broker/spawn/registry.h"

#include "base/refusal.h"
#include "base/text.h"

namespace spawnd::broker {

Registry::Ticket::~Ticket() {
  const std::lock_guard lock(registry_.mutex_);
  registry_.Release(entry_->uid, "");
  if (!entry_->profile.empty()) registry_.Release(entry_->uid, entry_->profile);
  registry_.entries_.erase(entry_);
  if (registry_.entries_.empty()) registry_.emptied_.notify_all();
}

absl::Status Registry::Ticket::Claim(const policy::Profile& profile) {
  const std::lock_guard lock(registry_.mutex_);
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

void Registry::Ticket::Publish(const SpawnRecord& record, Control& control) {
  const std::lock_guard lock(registry_.mutex_);
  entry_->record = &record;
  entry_->control = &control;
}

void Registry::Ticket::Withdraw() {
  const std::lock_guard lock(registry_.mutex_);
  entry_->record = nullptr;
  entry_->control = nullptr;
}

absl::StatusOr<std::unique_ptr<Registry::Ticket>> Registry::Admit(uid_t uid, size_t limit) {
  const std::lock_guard lock(mutex_);
  if (closed_) return Refuse(reason::kShuttingDown, "the broker is stopping. Try again.");
  size_t& running = counts_[{uid, ""}];
  if (running >= limit) {
    return Refuse(reason::kLimitExceeded, "a caller may run ", limit,
                  " spawns at once, with their descendants. Wait for some to end, or raise "
                  "`concurrent` in [[callers]].");
  }
  ++running;
  return std::make_unique<Ticket>(*this, entries_.insert(entries_.end(), {uid}));
}

void Registry::Release(uid_t uid, const std::string& profile) {
  if (--counts_[{uid, profile}] == 0) counts_.erase({uid, profile});
}

void Registry::ForEach(const std::function<void(const Entry&)>& visit) const {
  const std::lock_guard lock(mutex_);
  for (const Entry& entry : entries_) {
    if (entry.record != nullptr) visit(entry);
  }
}

void Registry::Close() {
  std::unique_lock lock(mutex_);
  closed_ = true;
  emptied_.wait(lock, [this] { return entries_.empty(); });
}

}  // namespace spawnd::broker
