#pragma once

#include "absl/status/status.h"
#include "sandbox/init/messages/spec.pb.h"

namespace spawnd::sandbox {

// Forks a process that joins the mount namespace `mounts`, places the covers that come on `socket`,
// reports and exits. It stays out of the sandbox's pid namespace, so no worker can see it.
absl::Status ForkMounter(const Identity& identity, int socket, int mounts);

}  // namespace spawnd::sandbox
