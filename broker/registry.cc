#include "broker/registry.h"

#include "base/refusal.h"

namespace spawnd::broker {
namespace {

constexpr size_t kMaxSpawnsPerCaller = 1024;

}  // namespace

Registry::Ticket::~Ticket() {
  const std::lock_guard lock(registry_.mutex_);
  if (--registry_.by_uid_[entry_->caller.uid] == 0) registry_.by_uid_.erase(entry_->caller.uid);
  registry_.entries_.erase(entry_);
  if (registry_.entries_.empty()) registry_.emptied_.notify_all();
}

void Registry::Ticket::Publish(const SpawnRecord& record, SignalFunction signal) {
  const std::lock_guard lock(registry_.mutex_);
  entry_->record = &record;
  entry_->signal = std::move(signal);
}

absl::StatusOr<std::unique_ptr<Registry::Ticket>> Registry::Admit(const policy::Caller& caller) {
  const std::lock_guard lock(mutex_);
  if (closed_) return Refuse(reason::kShuttingDown, "the broker is stopping. Try again.");
  size_t& running = by_uid_[caller.uid];
  if (running >= kMaxSpawnsPerCaller) {
    return Refuse(reason::kLimitExceeded, "a caller may run ", kMaxSpawnsPerCaller,
                  " spawns at once. Wait for some to end.");
  }
  ++running;
  return std::make_unique<Ticket>(*this, entries_.insert(entries_.end(), {caller}));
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
