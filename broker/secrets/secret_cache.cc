#include "broker/secrets/secret_cache.h"

#include "base/refusal.h"

namespace spawnd::broker {
namespace {

constexpr absl::Duration kCancellationCheck = absl::Milliseconds(50);

// Goes on while the machine sleeps, as a token's own lifetime does.
absl::Time Now() {
  timespec now;
  clock_gettime(CLOCK_BOOTTIME, &now);
  return absl::TimeFromTimespec(now);
}

}  // namespace

absl::StatusOr<Secret> SecretCache::Get(const Key& key, absl::Duration lifetime,
                                        const WaitContext& wait,
                                        absl::FunctionRef<absl::StatusOr<Secret>()> fetch) {
  MutexLock lock(mutex_);
  std::shared_ptr<Entry> entry;
  while (entry == nullptr || !entry->outcome) {
    RETURN_IF_ERROR(wait.Check());
    std::shared_ptr<Entry>& known = entries_[key];
    if (known != nullptr && Now() < known->expiry) {
      entry = known;
      if (!entry->outcome) fetched_.Wait(mutex_, kCancellationCheck);
      continue;
    }
    entry = known = std::make_shared<Entry>();
    lock.Unlock();
    absl::StatusOr<Secret> value = fetch();
    lock.Lock();
    entry->expiry = value.ok() && !value->empty() ? Now() + lifetime : absl::InfinitePast();
    fetched_.SignalAll();
    // That this spawn gave up is no answer for the others.
    if (!value.ok() && !wait.Check().ok()) return value;
    entry->outcome = std::move(value);
  }
  const absl::StatusOr<Secret>& outcome = *entry->outcome;
  return outcome.ok() ? absl::StatusOr<Secret>(outcome->Clone()) : outcome.status();
}

void SecretCache::Forget(const Key& key, const Secret& value) {
  const MutexLock lock(mutex_);
  const auto found = entries_.find(key);
  if (found == entries_.end()) return;
  const auto& outcome = found->second->outcome;
  if (outcome && outcome->ok() && **outcome == value) entries_.erase(found);
}

absl::Duration SecretCache::Expire() {
  const MutexLock lock(mutex_);
  const absl::Time now = Now();
  absl::Time next = absl::InfiniteFuture();
  std::erase_if(entries_, [&](const auto& keyed) {
    const absl::Time expiry = keyed.second->expiry;
    if (expiry > now) next = std::min(next, expiry);
    return expiry <= now;
  });
  return next - now;
}

}  // namespace spawnd::broker
