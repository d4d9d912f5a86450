#pragma once

#include "broker/state/locks.h"
#include "policy/plan/plan.h"
#include "policy/plan/state/names.h"

namespace spawnd::broker {

// The kept homes of one policy file. None is ever deleted. Safe to share between threads.
class Homes {
 public:
  struct Home {
    std::string profile;
    std::string path;
    int64_t set_aside = 0;  // In nanoseconds since 1970, or 0.
  };

  explicit Homes(const policy::BrokerConfig& config) : config_(config) {}

  // Says in `access` which home it has, if it keeps one, and locks that as in use.
  absl::Status Enter(policy::Access& access, InUse& in_use) const;
  // Removes the copies of home_files that the profile no longer has.
  absl::Status RemoveOldCopies(const policy::SpawnPlan& plan) const;

  // Sets aside every caller's homes and logins of the profiles that `policy` no longer has.
  void Sweep(const policy::Policy& policy) const;

  // By profile, and then newest first.
  absl::StatusOr<std::vector<Home>> List(uid_t caller) const;
  // Sets the home aside; to `restore` is to bring back the latest in its place. If `record` fails,
  // nothing is moved.
  absl::Status Replace(policy::Access access, bool restore,
                       absl::FunctionRef<absl::Status()> record) const;

 private:
  std::string PathOf(const policy::Access& access) const;
  absl::Status Claim(policy::Access& access) const;

  absl::Status SetAside(const std::string& profile, const std::string& path) const;
  absl::Status SweepCaller(const policy::Policy& policy, uid_t caller) const;

  const policy::BrokerConfig& config_;
  const std::string tag_ = policy::PolicyTag(config_);
};

}  // namespace spawnd::broker
