#pragma once

#include <set>

#include "base/daemon/mutex.h"
#include "broker/state/locks.h"
#include "policy/model/env/environment.h"
#include "policy/plan/plan.h"
#include "policy/plan/state/names.h"

namespace spawnd::broker {

// Remembers which profiles have written each directory, and keeps credentials out of the projects
// of those that lack them. Safe to share between threads.
class Projects {
 public:
  // What Enter() recorded for one spawn. Empty if a spawn that ran had recorded it all.
  struct Entry {
    std::string key;
    policy::Strings claims;
  };

  explicit Projects(const policy::BrokerConfig& config) : config_(config) {}

  // Refuses the spawn as WORKSPACE_SHARED, or records it. It counts as running while `in_use`
  // lasts.
  absl::Status Enter(const policy::Policy& policy, const policy::SpawnPlan& plan,
                     const policy::Environment& environment, InUse& in_use, Entry& entry);
  // The same for a running sandbox that is to gain credentials, while the result lasts.
  absl::StatusOr<std::shared_ptr<const void>> EnterAgain(const policy::Policy& policy,
                                                         policy::SpawnPlan plan);
  // If its command wrote nothing, removes the records that no other spawn has a claim on. A broker
  // that is killed first leaves them. Empties `entry`.
  absl::Status Settle(uid_t caller, Entry& entry, bool wrote);

  // Has the profile accept those that have written `trees`, or were refused because it ran there.
  // `record` gets their names first. If it fails, nothing changes.
  absl::Status Share(const policy::Access& access, const std::vector<policy::Resolved>& trees,
                     absl::FunctionRef<absl::Status(const policy::Strings&)> record) const;

 private:
  const policy::BrokerConfig& config_;
  const std::string tag_ = policy::PolicyTag(config_);
  Mutex mutex_;
  // Spawns that have run, each with the version of the records that it left.
  std::set<std::string> admitted_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace spawnd::broker
