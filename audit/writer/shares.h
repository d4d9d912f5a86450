#pragma once

#include <sys/types.h>

#include <map>

#include "absl/time/time.h"

namespace spawnd::audit {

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
