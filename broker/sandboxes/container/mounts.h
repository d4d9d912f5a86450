#pragma once

#include <string>

#include "absl/status/status.h"
#include "policy/plan/plan.h"
#include "sandbox/init/messages/spec.pb.h"

namespace spawnd::broker {

// Gives `spec` a plan's mounts in an engine's terms: a Bind, a Tmpfs or a File for each target,
// parents first. What has to be made for that goes in `directory`, or in the profile's state.
absl::Status AddContainerSteps(const policy::SpawnPlan& plan, const std::string& directory,
                               sandbox::SandboxSpec& spec);

}  // namespace spawnd::broker
