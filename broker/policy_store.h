#ifndef SPAWND_BROKER_POLICY_STORE_H_
#define SPAWND_BROKER_POLICY_STORE_H_

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "broker/secret_cache.h"
#include "policy/plan/context.h"
#include "policy/plan/protected_paths.h"
#include "policy/policy.h"

namespace spawnd::broker {

// One version of the policy. A request is decided by one of these from start to end.
class LoadedPolicy {
 public:
  // An error stands for a policy that grants nothing.
  explicit LoadedPolicy(absl::StatusOr<policy::Policy> policy)
      : problem_(policy.status()), policy_(std::move(policy).value_or(policy::Policy())) {}

  const absl::Status& problem() const { return problem_; }

  const policy::Policy& policy() const { return policy_; }
  absl::Time load_time() const { return load_time_; }

  // Where the protected paths lead now, for spawns that run as `worker`.
  std::shared_ptr<const policy::ProtectedPaths> ProtectedPaths(const policy::BrokerFacts& facts,
                                                               const Account& worker,
                                                               const policy::Views& views) const;

  // It goes with this version, so that no value outlives the words that named its source.
  SecretCache& secret_cache() const { return secret_cache_; }

 private:
  struct Survey {
    std::mutex mutex;  // Its own: one user's slow file system must not hold up another.
    std::shared_ptr<const policy::ProtectedPaths> paths;
    absl::Time expiry;
  };

  const absl::Status problem_;
  const policy::Policy policy_;
  const absl::Time load_time_ = absl::Now();
  mutable std::mutex mutex_;
  mutable std::map<std::pair<uid_t, std::string>, Survey> surveys_;
  mutable SecretCache secret_cache_;
};

// Holds the policy in force.
class PolicyStore {
 public:
  // An empty `path` stands for the built-in policy.
  PolicyStore(std::string path, const policy::BrokerFacts& facts)
      : path_(std::move(path)), facts_(facts) {}

  const std::string& path() const { return path_; }

  // All or nothing: after an error, the policy that was in force still is. If none was, Current()
  // has the error as its problem().
  absl::Status Load();

  // Whether the policy in force could not be had again from its files.
  bool IsIrreplaceable() const;

  std::shared_ptr<const LoadedPolicy> Current() const;

 private:
  absl::StatusOr<policy::Policy> Read() const;

  const std::string path_;
  const policy::BrokerFacts& facts_;
  std::mutex loading_;
  mutable std::mutex mutex_;
  std::shared_ptr<const LoadedPolicy> current_;
};

}  // namespace spawnd::broker

#endif  // SPAWND_BROKER_POLICY_STORE_H_
