#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "audit/writer/audit_log.h"
#include "base/daemon/mutex.h"
#include "broker/cache/planner.h"
#include "broker/mediation/gate.h"
#include "broker/secrets/secret_cache.h"
#include "policy/model/policy.h"
#include "policy/plan/context.h"

namespace spawnd::broker {

// One version of the policy. A request is decided by one of these from start to end.
class LoadedPolicy {
 public:
  // An error stands for a policy that grants nothing.
  LoadedPolicy(absl::StatusOr<policy::Policy> policy, const policy::BrokerConfig& config,
               Watcher& watcher)
      : problem_(policy.status()),
        policy_(std::move(policy).value_or(policy::Policy())),
        version_(problem_.ok() ? audit::AuditLog::VersionOf(policy_, config, load_time_) : nullptr),
        planner_(policy_, config, watcher) {}

  const absl::Status& problem() const { return problem_; }

  const policy::Policy& policy() const { return policy_; }
  absl::Time load_time() const { return load_time_; }
  // Null if there is a problem().
  const std::shared_ptr<const audit::PolicyVersion>& version() const { return version_; }

  Planner& planner() const { return planner_; }

  // It goes with this version, so that no value outlives the words that named its source.
  SecretCache& secret_cache() const { return secret_cache_; }

 private:
  const absl::Status problem_;
  const policy::Policy policy_;
  const absl::Time load_time_ = absl::Now();
  const std::shared_ptr<const audit::PolicyVersion> version_;
  mutable Planner planner_;
  mutable SecretCache secret_cache_;
};

// Holds the policy in force.
class PolicyStore {
 public:
  using OnLoad = std::function<void(const LoadedPolicy&)>;

  // An empty `path` stands for the built-in policy. `on_load` is told of each one that is put in
  // force.
  PolicyStore(std::string path, const policy::BrokerConfig& config, StartHelper start_helper,
              OnLoad on_load)
      : path_(std::move(path)),
        config_(config),
        start_helper_(std::move(start_helper)),
        on_load_(std::move(on_load)) {}

  const std::string& path() const { return path_; }

  // All or nothing: after an error, the policy that was in force still is. If none was, Current()
  // has the error as its problem().
  absl::Status Load();

  // Whether the policy in force could not be had again from its files.
  bool IsIrreplaceable() const;

  std::shared_ptr<const LoadedPolicy> Current() const;
  // The same, for a request. While none is in force, this tries the files again, and says as much
  // of the cause as `caller` may know.
  absl::StatusOr<std::shared_ptr<const LoadedPolicy>> For(const policy::Caller& caller);

  // Refuses, as REVOKED, a spawn that the policy now in force would not grant as it stands.
  absl::Status CheckStillGranted(const audit::SpawnRecord& spawn) const;

 private:
  absl::StatusOr<policy::Policy> Read() const;

  const std::string path_;
  const policy::BrokerConfig& config_;
  const StartHelper start_helper_;
  const OnLoad on_load_;
  Watcher watcher_;
  // Held while the files are read, or an older text could be the last to be put in force. No
  // request
  // waits for it while there is a policy.
  Mutex loading_ ABSL_ACQUIRED_BEFORE(mutex_);
  mutable Mutex mutex_;
  std::shared_ptr<const LoadedPolicy> current_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace spawnd::broker
