#pragma once

#include "policy/plan/plan.h"
#include "sandbox/init/messages/spec.pb.h"

// A plan, in the words of the launcher's sandboxes.
namespace spawnd::broker {

// Finds a profile's home or /tmp in the broker's state, and creates it on first use.
absl::StatusOr<policy::FileId> StateDirectory(const policy::Mount& mount, const Account& worker);

absl::Status ToStep(const policy::Mount& mount, const Account& worker, sandbox::Step& step);

absl::StatusOr<sandbox::SandboxSpec> LocalSpec(const policy::SpawnPlan& plan, bool persistent);

}  // namespace spawnd::broker
