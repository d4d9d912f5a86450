#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "audit/writer/audit_log.h"
#include "broker/cache/planner.h"
#include "broker/mediation/gate.h"
#include "broker/secrets/secret_cache.h"
#include "policy/plan/ceiling/excesses.h"
#include "policy/plan/paths/path_checker.h"

namespace spawnd::broker {

// Null if the machine has none.
using SharedCeiling = std::shared_ptr<const policy::Ceiling>;

// One version of the policy. A request is decided by one of these from start to end.
class LoadedPolicy final : public GatePolicy {
 public:
  // An error stands for a policy that grants nothing.
  LoadedPolicy(absl::StatusOr<policy::Policy> policy, const policy::BrokerConfig& config,
               Watcher& watcher, LocalBackend& backend,
               std::function<absl::StatusOr<SharedCeiling>()> ceiling)
      : config_(config),
        ceiling_(std::move(ceiling)),
        problem_(policy.status()),
        policy_(std::move(policy).value_or(policy::Policy())),
        version_(problem_.ok() ? audit::AuditLog::VersionOf(policy_, config, load_time_) : nullptr),
        planner_(policy_, config, watcher, backend) {}

  const absl::Status& problem() const { return problem_; }

  const policy::Policy& policy() const override { return policy_; }
  absl::Time load_time() const { return load_time_; }
  // Null if there is a problem().
  const std::shared_ptr<const audit::PolicyVersion>& version() const override { return version_; }

  Planner& planner() const { return planner_; }

  // It goes with this version, so that no value outlives the words that named its source.
  SecretCache& secret_cache() const { return secret_cache_; }

  // Refuses an access of this version's whose profile exceeds the ceiling as that is now.
  absl::Status CheckCeiling(const policy::Access& access) const;

  // Gives `judge` what this version makes of an earlier access. REVOKED if that is nothing.
  absl::Status Revisit(
      const policy::Access& old,
      absl::FunctionRef<absl::Status(const policy::Access&, const policy::PathChecker&)> judge)
      const;

  absl::Status Apply(const policy::Profile& born, GateContext& context) const override;
  absl::StatusOr<Secret> Fetch(const policy::SpawnPlan& rules, const std::string& name,
                               const Secret& rejected, const WaitContext& wait) const override;
  std::string Advise(absl::string_view reason, absl::string_view message) const override;

 private:
  const policy::BrokerConfig& config_;
  const std::function<absl::StatusOr<SharedCeiling>()> ceiling_;
  const absl::Status problem_;
  const policy::Policy policy_;
  const absl::Time load_time_ = absl::Now();
  const std::shared_ptr<const audit::PolicyVersion> version_;
  mutable Planner planner_;
  mutable SecretCache secret_cache_;
};

}  // namespace spawnd::broker
