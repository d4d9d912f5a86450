#ifndef SPAWND_BROKER_BACKENDS_CONTAINER_ARGUMENTS_H_
#define SPAWND_BROKER_BACKENDS_CONTAINER_ARGUMENTS_H_

#include "broker/backends/container/container.h"
#include "policy/plan/plan.h"
#include "sandbox/container.pb.h"
#include "sandbox/spec.pb.h"

namespace spawnd::broker {

// What makes the engine run `container`. Nothing in it comes from a command or its environment.
policy::Strings RunArguments(const policy::SpawnPlan& plan, const sandbox::SandboxSpec& spec,
                             const sandbox::ContainerLimits& limits, const Container& container);

}  // namespace spawnd::broker

#endif  // SPAWND_BROKER_BACKENDS_CONTAINER_ARGUMENTS_H_
