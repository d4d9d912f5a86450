#include "audit/writer/budget.h"

#include "absl/algorithm/container.h"
#include "base/daemon/event.h"

namespace spawnd::audit {
namespace {

// A budget is a span of time. A record takes a second of it, or more if it is large.
constexpr absl::Duration kBudget = absl::Seconds(4000);
constexpr double kBytesPerSecond = 1024;
constexpr absl::Duration kStrain = absl::Minutes(5);
constexpr size_t kMaxBudgets = 32;

// A share is a span of time, of which all the room would take four.
constexpr absl::Duration kShare = absl::Minutes(30);

absl::Duration CostOf(size_t bytes, uint64_t room) {
  return kShare * (4.0 * static_cast<double>(bytes) / static_cast<double>(room));
}

}  // namespace

bool AuditBudget::Spend(uid_t uid, const std::string& user, size_t bytes, const std::string& kind,
                        bool fit) {
  const absl::Time now = MonotonicNow();
  auto& budgets = kind.starts_with("notice:") ? notices_full_at_ : full_at_;
  std::erase_if(budgets, [now](const auto& entry) { return entry.second <= now; });
  if (!budgets.contains(uid) && budgets.size() >= kMaxBudgets) uid = kOthers;
  absl::Time& full_at = budgets.try_emplace(uid, now).first->second;
  const absl::Time after = full_at + absl::Seconds(std::max(1.0, bytes / kBytesPerSecond));
  if (!fit || after > now + kBudget) {
    if (uid != kOthers) suppressed_[uid].user = user;
    ++suppressed_[uid].counts[kind];
    return false;
  }
  full_at = after;
  return true;
}

bool AuditBudget::IsStrained() const {
  const absl::Time soon = MonotonicNow() + kStrain;
  const auto strained = [soon](const auto& entry) { return entry.second > soon; };
  return absl::c_any_of(full_at_, strained) || absl::c_any_of(notices_full_at_, strained);
}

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
