#include "broker/secrets/secret_cache.h"

#include "base/refusal.h"

namespace spawnd::broker {
namespace {

constexpr std::chrono::milliseconds kInterruptionCheck(50);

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
  std::unique_lock lock(mutex_);
  while (entries_[key].fetching) {
    RETURN_IF_ERROR(wait.Check());
    fetched_.wait_for(lock, kInterruptionCheck);
  }
  // Expire() leaves an entry alone while it is being fetched.
  Entry& entry = entries_[key];
  if (Now() < entry.expiry) return entry.value.Clone();
  entry = {.fetching = true};
  lock.unlock();
  absl::StatusOr<Secret> value = fetch();
  lock.lock();
  entry = value.ok() ? Entry{.value = value->Clone(), .expiry = Now() + lifetime} : Entry();
  fetched_.notify_all();
  return value;
}

absl::Duration SecretCache::Expire() {
  const std::lock_guard lock(mutex_);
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
