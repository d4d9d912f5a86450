#pragma once

#include "absl/status/status.h"
#include "sandbox/init/messages/container.pb.h"
#include "sandbox/init/messages/spec.pb.h"

namespace spawnd::sandbox {

// Refuses unless the container that this process is in is the one that was asked for. An engine
// finds mounts by name, which a worker can race, and drops a limit with no more than a warning.
absl::Status CheckContainer(const SandboxSpec& spec, const ContainerLimits& limits);

}  // namespace spawnd::sandbox
