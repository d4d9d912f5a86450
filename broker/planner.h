#ifndef SPAWND_BROKER_PLANNER_H_
#define SPAWND_BROKER_PLANNER_H_

#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "broker/watcher.h"
#include "policy/plan/plan.h"

namespace spawnd::broker {

// Makes plans under one version of the policy, and looks at the machine again only when it may have
// changed. Safe to share between threads.
class Planner {
 public:
  struct Decision {
    std::shared_ptr<const policy::SpawnPlan> plan;
    std::shared_ptr<const policy::ProtectedPaths> protected_paths;
  };

  // The arguments outlive this.
  Planner(const policy::Policy& policy, const policy::BrokerFacts& facts, Watcher& watcher)
      : policy_(policy), facts_(facts), watcher_(watcher) {}

  absl::StatusOr<Decision> Plan(const policy::Access& access, const policy::Request& request);

  // Where the protected paths lead now, for the worker of `access`.
  std::shared_ptr<const policy::ProtectedPaths> ProtectedPaths(const policy::Access& access);

 private:
  struct Survey {
    std::mutex mutex;  // Its own: one user's slow file system must not hold up another.
    std::shared_ptr<const policy::ProtectedPaths> paths;
    std::optional<uint64_t> epoch;  // Set if all of it is watched.
    absl::Time expiry;
  };
  struct Memo {
    policy::Request request;  // Without its command.
    uint64_t epoch;
    Decision decision;
  };

  std::shared_ptr<const policy::ProtectedPaths> Surveyed(const policy::Access& access,
                                                         const Watcher::View& fresh);
  std::shared_ptr<const policy::SpawnPlan> Recall(const policy::Access& access, const Memo& like);

  const policy::Policy& policy_;
  const policy::BrokerFacts& facts_;
  Watcher& watcher_;
  std::mutex mutex_;
  std::map<std::pair<uid_t, std::string>, Survey> surveys_;
  std::list<Memo> memos_;  // The latest used first.
};

}  // namespace spawnd::broker

#endif  // SPAWND_BROKER_PLANNER_H_
