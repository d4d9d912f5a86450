#include "audit/writer/shares.h"

#include "absl/algorithm/container.h"
#include "base/daemon/event.h"

namespace spawnd::audit {
namespace {

// A share is a span of time, of which all the room would take four.
constexpr absl::Duration kShare = absl::Minutes(30);

absl::Duration CostOf(size_t bytes, uint64_t room) {
  return kShare * (4.0 * static_cast<double>(bytes) / static_cast<double>(room));
}

}  // namespace

void AuditShares::Charge(uid_t uid, size_t bytes, uint64_t room) {
  const absl::Time now = MonotonicNow();
  std::erase_if(full_at_, [now](const auto& entry) { return entry.second <= now; });
  full_at_.try_emplace(uid, now).first->second += CostOf(bytes, room);
}

absl::Duration AuditShares::Debt(uid_t uid, size_t bytes, uint64_t room) const {
  const absl::Time now = MonotonicNow();
  const auto found = full_at_.find(uid);
  const absl::Time full_at = found == full_at_.end() ? now : std::max(found->second, now);
  return std::max(full_at + CostOf(bytes, room) - now - kShare, absl::ZeroDuration());
}

bool AuditShares::IsStrained() const {
  const absl::Time soon = MonotonicNow() + kShare / 6;
  return absl::c_any_of(full_at_, [soon](const auto& entry) { return entry.second > soon; });
}

}  // namespace spawnd::audit
