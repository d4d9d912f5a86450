#pragma once

#include <sys/types.h>

#include <map>
#include <string>

#include "absl/time/clock.h"

namespace spawnd::audit {

// How much of the audit log each uid may fill with records that cost it nothing. For one thread at
// a time.
class AuditBudget {
 public:
  // Stands for all uids beyond the first few, because one user can have thousands.
  static constexpr uid_t kOthers = -1;

  struct Suppressed {
    std::string user;
    absl::Time since = absl::Now();
    std::map<std::string, uint64_t> counts;  // By kind.
  };

  // Whether `uid` may write a record of `bytes`, which must also `fit` elsewhere. If not, it is
  // counted as one of `kind`.
  bool Spend(uid_t uid, const std::string& user, size_t bytes, const std::string& kind, bool fit);

  // Whether a new broker, with its full budgets, would let a flood go faster.
  bool IsStrained() const;

  // Whoever records an entry removes it.
  std::map<uid_t, Suppressed>& suppressed() { return suppressed_; }

 private:
  // When each budget that is in use will be full again, by MonotonicNow().
  std::map<uid_t, absl::Time> full_at_;
  // Notices have their own, or a worker could bury one under denials.
  std::map<uid_t, absl::Time> notices_full_at_;
  std::map<uid_t, Suppressed> suppressed_;
};

// Keeps one uid from taking all of a log that has only so much room. Each may write a quarter of
// that at once, and half of it in an hour. For one thread at a time.
class AuditShares {
 public:
  void Charge(uid_t uid, size_t bytes, uint64_t room);

  // How long it is until `uid` would be within its share, if it wrote `bytes` more.
  absl::Duration Debt(uid_t uid, size_t bytes, uint64_t room) const;

  // Whether a new broker, with its full shares, would let a flood go faster.
  bool IsStrained() const;

 private:
  // When each share that is in use will be full again, by MonotonicNow().
  std::map<uid_t, absl::Time> full_at_;
};

}  // namespace spawnd::audit
