#pragma once

#include <vector>

#include "absl/status/status.h"
#include "sandbox/init/messages/spec.pb.h"
#include "spawnd/unique_fd.h"

namespace spawnd::sandbox {

// The life of a PID 1 that stays, in a sandbox that is built: it confines itself as a worker is
// confined, reports ready, and forks a worker for each command. It never sees a command or an
// environment. The process is non-dumpable, and must exit when this returns.
absl::Status ServeCommands(int control, const SandboxSpec& spec, std::vector<UniqueFd> listeners);

}  // namespace spawnd::sandbox
