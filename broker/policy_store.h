#ifndef SPAWND_BROKER_POLICY_STORE_H_
#define SPAWND_BROKER_POLICY_STORE_H_

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "policy/plan/context.h"
#include "policy/plan/protected_paths.h"
#include "policy/policy.h"

namespace spawnd::broker {

// One version of the policy. A request is decided by one of these from start to end.
class LoadedPolicy {
 public:
  explicit LoadedPolicy(policy::Policy policy) : policy_(std::move(policy)) {}

  const policy::Policy& policy() const { return policy_; }
  absl::Time load_time() const { return load_time_; }

  // Where the protected paths lead now, for workers whose "~" is `home`.
  std::shared_ptr<const policy::ProtectedPaths> ProtectedPaths(const policy::BrokerFacts& facts,
                                                               const std::string& home) const;

 private:
  struct Survey {
    std::shared_ptr<const policy::ProtectedPaths> paths;
    absl::Time expiry;
  };

  const policy::Policy policy_;
  const absl::Time load_time_ = absl::Now();
  mutable std::mutex mutex_;
  mutable std::map<std::string, Survey> surveys_;
};

// Holds the policy in force.
class PolicyStore {
 public:
  // An empty `path` stands for the built-in policy.
  PolicyStore(std::string path, const policy::BrokerFacts& facts)
      : path_(std::move(path)), facts_(facts) {}

  const std::string& path() const { return path_; }

  // All or nothing: after an error, the policy that was in force still is.
  absl::Status Load();

  std::shared_ptr<const LoadedPolicy> Current() const;

 private:
  const std::string path_;
  const policy::BrokerFacts& facts_;
  mutable std::mutex mutex_;
  std::shared_ptr<const LoadedPolicy> current_;
};

}  // namespace spawnd::broker

#endif  // SPAWND_BROKER_POLICY_STORE_H_
