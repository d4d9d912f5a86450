#pragma once

#include "absl/status/statusor.h"
#include "broker/cache/pool.h"
#include "broker/mediation/approvals.h"
#include "broker/sandboxes/guard/guards.h"
#include "broker/spawn/reload.h"
#include "broker/state/homes.h"
#include "broker/state/projects.h"

namespace spawnd::broker {

// Answers every call of spawnd.v1.Broker that starts nothing. Safe to share between threads.
struct Queries {
  using Caller = policy::Caller;

  // Whether the broker serves this caller, and knows every field.
  absl::Status CheckCall(const Caller& caller, const google::protobuf::Message& request) const;
  // Whether a spawn could be granted.
  absl::Status Health(const Caller& caller) const;
  // With stop_sandbox, it waits for that sandbox's commands.
  absl::Status Signal(const Caller& caller, const v1::SignalRequest& request) const;
  absl::StatusOr<v1::DescribeResponse> Describe(const Caller& caller,
                                                const v1::DescribeRequest& request) const;
  absl::StatusOr<v1::ListResponse> List(const Caller& caller, const v1::ListRequest& request) const;
  // One entry of that. `callers_secrets` are those of the worker that asked for the spawn, or null.
  v1::SpawnInfo Show(const Caller& caller, const SpawnRecord& spawn,
                     const std::shared_ptr<const Redactor>& callers_secrets) const;
  absl::StatusOr<v1::ReloadResponse> Reload(const Caller& caller,
                                            const v1::ReloadRequest& request) const;
  absl::StatusOr<v1::ShareResponse> Share(const Caller& caller,
                                          const v1::ShareRequest& request) const;
  absl::StatusOr<v1::HomesResponse> Homes(const Caller& caller,
                                          const v1::HomesRequest& request) const;
  absl::StatusOr<v1::GuardResponse> Guard(const Caller& caller,
                                          const v1::GuardRequest& request) const;
  absl::StatusOr<v1::LoginsResponse> Logins(const Caller& caller,
                                            const v1::LoginsRequest& request) const;
  absl::StatusOr<v1::ApproveResponse> Approve(const Caller& caller,
                                              const v1::ApproveRequest& request) const;

  const policy::BrokerConfig& config;
  PolicyStore& policies;
  const Registry& registry;
  Sandboxes& sandboxes;
  Guards& guards;
  const Pool& pool;
  const sandbox::CgroupTree& cgroups;
  const Reloader& reloader;
  const broker::Homes& homes;
  const Projects& projects;
  AuditLog& audit;
  Approvals& approvals;
  const Event& stopping;
  const absl::Time start_time = absl::Now();

 private:
  absl::Status CheckOutsideCall(const Caller& caller,
                                const google::protobuf::Message& request) const;
  // What would refuse a spawn with no workspace, before any secret is read.
  absl::Status TryPlan(const LoadedPolicy& loaded, policy::Access access) const;
  v1::BrokerStatus StatusFor(const Caller& caller) const;
};

}  // namespace spawnd::broker
