#pragma once

#include <functional>
#include <list>
#include <memory>
#include <string>

#include "base/daemon/mutex.h"
#include "broker/cache/planner.h"
#include "broker/cache/prepared.h"
#include "broker/sandboxes/local/backend.h"

namespace spawnd::broker {

// Sandboxes made ahead of need. Each belongs to one remembered plan, and so to one caller, profile,
// workspace and version of the policy, and is given out only while that plan holds. Safe to share
// between threads.
class Pool {
 public:
  using Plan = std::weak_ptr<const RememberedPlan>;
  using Chooser = std::function<bool(const policy::Caller&)>;

  // It holds at most `size`. `backend` outlives it.
  Pool(LocalBackend& backend, size_t size) : backend_(backend), size_(size) {}
  ~Pool();

  // Null if it has none that is as good as new.
  std::unique_ptr<PreparedSandbox> Take(const Plan& plan, const SharedCovers& covers);

  // Makes one on this thread, unless there are enough or the plan is not of a kind to prepare.
  void Refill(const Plan& plan, const SharedCovers& covers);

  // Those that are being made go too, when they are done.
  void Discard(const Chooser& chosen);
  void Clear();

  // How many are ready.
  size_t Count(const Chooser& chosen) const;

 private:
  struct Entry {
    uint64_t number;
    Plan plan;
    policy::Caller caller;
    absl::Time expiry;
    std::unique_ptr<PreparedSandbox> sandbox;  // Null while it is being made.
  };
  // Ending a sandbox may wait, so one that is taken out is destroyed after the lock is released.
  using Entries = std::list<Entry>;

  Entries Remove(const std::function<bool(const Entry&)>& chosen)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Entries MakeRoom() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // Returns the number of a new entry, or 0.
  uint64_t Reserve(const std::shared_ptr<const RememberedPlan>& plan);
  void ExpireUntilEmpty();

  LocalBackend& backend_;
  const size_t size_;
  mutable Mutex mutex_;
  CondVar changed_;
  Entries entries_ ABSL_GUARDED_BY(mutex_);  // Oldest first.
  uint64_t numbers_ ABSL_GUARDED_BY(mutex_) = 0;
  bool expiring_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace spawnd::broker
