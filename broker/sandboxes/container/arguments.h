#pragma once

#include "broker/sandboxes/container/container.h"
#include "policy/plan/plan.h"
#include "sandbox/init/messages/container.pb.h"
#include "sandbox/init/messages/spec.pb.h"

namespace spawnd::broker {

// What makes the engine run `container`. Nothing in it comes from a command or its environment.
policy::Strings RunArguments(const policy::SpawnPlan& plan, const sandbox::SandboxSpec& spec,
                             const sandbox::ContainerLimits& limits, const Container& container,
                             bool podman);

}  // namespace spawnd::broker
