#include "broker/cache/pool.h"

#include <map>

#include "absl/algorithm/container.h"
#include "base/daemon/log.h"
#include "base/daemon/thread.h"
#include "base/text.h"

namespace spawnd::broker {
namespace {

// For one plan. Each spawn that ends makes one, so only parallel callers reach this.
constexpr size_t kMaxAlike = 4;
constexpr absl::Duration kLifetime = absl::Seconds(5);

}  // namespace

Pool::~Pool() {
  Clear();
  MutexLock lock(mutex_);
  while (expiring_) changed_.Wait(mutex_);
}

Pool::Entries Pool::Remove(const std::function<bool(const Entry&)>& chosen) {
  Entries removed;
  for (auto next = entries_.begin(); next != entries_.end();) {
    const auto entry = next++;
    if (chosen(*entry)) removed.splice(removed.end(), entries_, entry);
  }
  return removed;
}

// The oldest of the uid that has the most, so that a busy user cannot take another's.
Pool::Entries Pool::MakeRoom() {
  if (entries_.size() < size_) return {};
  std::map<uid_t, size_t> held;
  for (const Entry& entry : entries_) ++held[entry.caller.uid];
  const auto by_share = [&held](const Entry& a, const Entry& b) {
    return held[a.caller.uid] < held[b.caller.uid];
  };
  const uint64_t number = absl::c_max_element(entries_, by_share)->number;
  return Remove([number](const Entry& entry) { return entry.number == number; });
}

std::unique_ptr<PreparedSandbox> Pool::Take(const Plan& plan, const SharedCovers& covers) {
  const std::shared_ptr<const RememberedPlan> wanted = plan.lock();
  while (wanted != nullptr) {
    MutexLock lock(mutex_);
    const auto found = absl::c_find_if(entries_, [&wanted](const Entry& entry) {
      return entry.sandbox != nullptr && entry.plan.lock() == wanted;
    });
    if (found == entries_.end()) break;
    std::unique_ptr<PreparedSandbox> sandbox = std::move(found->sandbox);
    entries_.erase(found);
    lock.Unlock();
    // Again, because a secret's command may have run for long since the request was planned.
    if (wanted->Holds() && sandbox->Claim(covers)) return sandbox;
  }
  return nullptr;
}

uint64_t Pool::Reserve(const std::shared_ptr<const RememberedPlan>& plan) {
  Entries stale;
  const MutexLock lock(mutex_);
  stale = Remove([](const Entry& entry) { return entry.plan.expired(); });
  const size_t alike =
      absl::c_count_if(entries_, [&plan](const Entry& entry) { return entry.plan.lock() == plan; });
  if (alike >= std::min(kMaxAlike, size_)) return 0;
  if (!expiring_) expiring_ = RunOnSpareThread([this] { ExpireUntilEmpty(); }).ok();
  if (!expiring_) return 0;
  stale.splice(stale.end(), MakeRoom());
  entries_.push_back({++numbers_, plan, plan->plan->access.caller, MonotonicNow() + kLifetime});
  return numbers_;
}

void Pool::Refill(const Plan& plan, const SharedCovers& covers) {
  std::shared_ptr<const RememberedPlan> remembered = plan.lock();
  if (size_ == 0 || remembered == nullptr || remembered->unpreparable ||
      !PreparedSandbox::Suits(*remembered->plan) || !remembered->Holds()) {
    return;
  }
  const uint64_t number = Reserve(remembered);
  if (number == 0) return;
  const std::shared_ptr<const policy::SpawnPlan> what = std::exchange(remembered, nullptr)->plan;
  auto made = PreparedSandbox::Make(backend_, RandomHex(8), what, covers);
  if (!made.ok()) Log(Level::kDebug, "cannot prepare a sandbox: ", ReasonOf(made.status()));
  if (absl::IsUnimplemented(made.status()) || absl::IsPermissionDenied(made.status())) {
    if (const auto still = plan.lock()) still->unpreparable = true;
  }

  const MutexLock lock(mutex_);
  const auto place =
      absl::c_find_if(entries_, [number](const Entry& entry) { return entry.number == number; });
  if (place == entries_.end()) return;
  if (made.ok() && !plan.expired()) {
    place->sandbox = *std::move(made);
  } else {
    entries_.erase(place);
  }
}

void Pool::Discard(const Chooser& chosen) {
  Entries discarded;
  const MutexLock lock(mutex_);
  discarded = Remove([&chosen](const Entry& entry) { return chosen(entry.caller); });
  if (entries_.empty()) changed_.SignalAll();
}

void Pool::Clear() {
  Discard([](const policy::Caller&) { return true; });
}

size_t Pool::Count(const Chooser& chosen) const {
  const MutexLock lock(mutex_);
  return absl::c_count_if(entries_, [&chosen](const Entry& entry) {
    return entry.sandbox != nullptr && chosen(entry.caller);
  });
}

void Pool::ExpireUntilEmpty() {
  MutexLock lock(mutex_);
  while (!entries_.empty()) {
    changed_.Wait(mutex_, entries_.front().expiry - MonotonicNow());
    const absl::Time now = MonotonicNow();
    Entries expired = Remove([now](const Entry& entry) { return entry.expiry <= now; });
    lock.Unlock();
    expired.clear();
    lock.Lock();
  }
  expiring_ = false;
  changed_.SignalAll();
}

}  // namespace spawnd::broker
