#pragma once

#include <utility>

#include "client/cli/verify/claims.h"
#include "spawnd/client.h"
#include "spawnd/unique_fd.h"

// Running spawnd-probe.
namespace spawnd::cli {

// A socket on the host's loopback, and its port. The kernel completes connections without any
// accept().
absl::StatusOr<std::pair<UniqueFd, int>> ListenOnLoopback();

// With a `listener_port` of 0, the probe looks only at variables, the agent and what follows these.
// Unless `tries_proxy`, it sends the proxy nothing.
policy::Strings ProbeArgv(int listener_port, bool tries_proxy = true);

absl::StatusOr<Observations> Observe(const Client& client, const Command& command);

}  // namespace spawnd::cli
