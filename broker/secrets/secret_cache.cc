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
  while (entries_[key].fetching) {
    RETURN_IF_ERROR(wait.Check());
    fetched_.Wait(mutex_, kCancellationCheck);
  }
  // Expire() leaves an entry alone while it is being fetched.
  Entry& entry = entries_[key];
  if (Now() < entry.expiry) return entry.value.Clone();
  entry = {.fetching = true};
  lock.Unlock();
  absl::StatusOr<Secret> value = fetch();
  lock.Lock();
  entry = value.ok() ? Entry{.value = value->Clone(), .expiry = Now() + lifetime} : Entry();
  fetched_.SignalAll();
  return value;
}

absl::Duration SecretCache::Expire() {
  const MutexLock lock(mutex_);
  const absl::Time now = Now();
  absl::Time next = absl::InfiniteFuture();
  std::erase_if(entries_, [&](const auto& keyed) {
    const Entry& entry = keyed.second;
    if (entry.expiry > now) next = std::min(next, entry.expiry);
    return !entry.fetching && entry.expiry <= now;
  });
  return next - now;
}

}  // namespace spawnd::broker
