#ifndef SPAWND_BROKER_BACKENDS_LOCAL_SPEC_H_
#define SPAWND_BROKER_BACKENDS_LOCAL_SPEC_H_

#include "policy/plan/plan.h"
#include "sandbox/spec.pb.h"

// A plan, in the words of the launcher's sandboxes.
namespace spawnd::broker {

// Finds a profile's home or /tmp in the broker's state, and creates it on first use.
absl::StatusOr<policy::FileId> StateDirectory(const policy::Mount& mount, const Account& worker);

absl::Status ToStep(const policy::Mount& mount, const Account& worker, sandbox::Step& step);

absl::StatusOr<sandbox::SandboxSpec> LocalSpec(const policy::SpawnPlan& plan, bool resident);

}  // namespace spawnd::broker

#endif  // SPAWND_BROKER_BACKENDS_LOCAL_SPEC_H_
