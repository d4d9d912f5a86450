#pragma once

#include <atomic>
#include <list>
#include <map>
#include <memory>
#include <optional>

#include "base/daemon/mutex.h"
#include "broker/cache/watcher.h"
#include "policy/plan/plan.h"

namespace spawnd::broker {

class LocalBackend;

// A plan that later requests may share, less its command, until the machine changes.
struct RememberedPlan {
  // Whether nothing that it was made from has changed.
  bool Holds() const { return Watcher::View(watcher).epoch() == epoch; }

  const std::shared_ptr<const policy::SpawnPlan> plan;
  Watcher& watcher;
  const uint64_t epoch;
  // No sandbox can be prepared for it, and trying again would only waste one.
  mutable std::atomic<bool> unpreparable = false;
};

// Makes plans under one version of the policy, and looks at the machine again only when it may have
// changed. Safe to share between threads.
class Planner {
 public:
  struct Decision {
    std::shared_ptr<const policy::SpawnPlan> plan;
    std::shared_ptr<const policy::ProtectedPaths> protected_paths;
    // What `plan` was made from, if it is remembered. It expires once that is forgotten.
    std::weak_ptr<const RememberedPlan> remembered;
  };

  // The arguments outlive this.
  Planner(const policy::Policy& policy, const policy::BrokerConfig& config, Watcher& watcher,
          LocalBackend& backend)
      : policy_(policy), config_(config), watcher_(watcher), backend_(backend) {}

  absl::StatusOr<Decision> Plan(const policy::Access& access, const policy::Request& request);

  // Where the protected paths lead now, for the worker of `access`.
  absl::StatusOr<std::shared_ptr<const policy::ProtectedPaths>> ProtectedPaths(
      const policy::Access& access);

 private:
  struct Survey {
    // Held while surveying, so that spawns which need the same survey share one. Each user has its
    // own, so one's slow file system holds up no other.
    Mutex mutex;
    std::shared_ptr<const policy::ProtectedPaths> paths ABSL_GUARDED_BY(mutex);
    std::optional<uint64_t> epoch ABSL_GUARDED_BY(mutex);  // Set if all of it is watched.
    absl::Time expiry ABSL_GUARDED_BY(mutex);
  };
  struct Memo {
    policy::Request request;  // Without its command.
    std::shared_ptr<const policy::ProtectedPaths> protected_paths;
    std::shared_ptr<const RememberedPlan> remembered;
  };

  absl::StatusOr<std::shared_ptr<const policy::ProtectedPaths>> Surveyed(
      const policy::Access& access, const Watcher::View& fresh);
  std::shared_ptr<const RememberedPlan> Recall(const policy::Access& access, const Memo& like,
                                               uint64_t epoch);

  const policy::Policy& policy_;
  const policy::BrokerConfig& config_;
  Watcher& watcher_;
  LocalBackend& backend_;
  Mutex mutex_;
  std::map<std::pair<uid_t, std::string>, Survey> surveys_ ABSL_GUARDED_BY(mutex_);
  std::list<Memo> memos_ ABSL_GUARDED_BY(mutex_);  // The latest used first.
};

}  // namespace spawnd::broker
