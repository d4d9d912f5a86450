#include "helpers/proxy/credentials/leases.h"

#include "absl/time/clock.h"

namespace spawnd::proxy {
namespace {

// A lease is renewed this long before its end, or half way there if that is later.
constexpr absl::Duration kRenewalMargin = absl::Minutes(5);
// With less than this left, a request waits for the next lease.
constexpr absl::Duration kTooShort = absl::Seconds(10);

}  // namespace

Lease LeaseKeeper::Current(const std::string& name) const {
  const absl::string_view value = ValueOf(broker_.settings(), name);
  if (value.empty())
    throw Refusal(502, "aws has no lease at present. Run its command by hand to see why.");
  Lease lease = ReadLease(value);
  if (lease.end > absl::Now()) return lease;
  throw Refusal(
      502,
      "the AWS lease has ended, and aws.command gives no later one. Run it by hand to see why.",
      "SOURCE_UNAVAILABLE");
}

Task<> LeaseKeeper::Freshen(std::string name) {
  co_await broker_.Freshen(name);
  const absl::Time now = absl::Now();
  absl::Duration left = absl::ZeroDuration();
  try {
    left = Current(name).end - now;
  } catch (const Refusal&) {  // NOLINT(bugprone-empty-catch)
    // The command may do better now.
  }
  if (const std::string value(ValueOf(broker_.settings(), name));
      std::exchange(seen_, value) != value) {
    renewal_ = now + std::max(left / 2, left - kRenewalMargin);
    next_try_ = absl::InfinitePast();
  }
  if (now < renewal_ && left > absl::ZeroDuration()) co_return;
  // A command with a cache of its own may go on giving the same lease for a while.
  const bool due = now >= next_try_;
  if (due) next_try_ = now + std::clamp(left / 4, absl::Seconds(1), absl::Seconds(30));
  co_await broker_.Renew(name, due, /*needed=*/left < kTooShort);
}

}  // namespace spawnd::proxy
