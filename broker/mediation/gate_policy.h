#pragma once

#include <memory>
#include <string>

#include "audit/writer/spawn_record.h"
#include "base/daemon/wait.h"
#include "base/secret.h"
#include "policy/plan/plan.h"

namespace spawnd::broker {

struct GateContext;

// One version of the policy, as gates use it. Safe to share between threads.
class GatePolicy {
 public:
  virtual ~GatePolicy() = default;

  virtual const policy::Policy& policy() const = 0;
  virtual const std::shared_ptr<const audit::PolicyVersion>& version() const = 0;

  // Brings `context` up to this version, for a sandbox that was built for `born`. After a failure
  // its rules grant nothing.
  virtual absl::Status Apply(const policy::Profile& born, GateContext& context) const = 0;

  // The present value of one of the secrets in `rules`. A cached one that was `rejected` is not.
  virtual absl::StatusOr<Secret> Fetch(const policy::SpawnPlan& rules, const std::string& name,
                                       const Secret& rejected, const WaitContext& wait) const = 0;

  // A refusal's `message`. If an edit that is not loaded may lift it, its fix is to reload.
  virtual std::string Advise(absl::string_view reason, absl::string_view message) const = 0;
};

// The time for which one version is in force. A sandbox holds it until its gates and their helpers
// go by a later one, so a reload is complete when nobody does.
struct PolicyTerm {
  std::shared_ptr<const GatePolicy> policy;
  Event over;
  std::shared_ptr<const PolicyTerm> next;  // So that the wait for one term covers all before it.
};

}  // namespace spawnd::broker
