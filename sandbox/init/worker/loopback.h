#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "base/inside.h"
#include "sandbox/init/messages/spec.pb.h"
#include "spawnd/unique_fd.h"

namespace spawnd::sandbox {

// Fills in the network's entries of `listeners`, which has a place for each of the spec's.
absl::Status ListenOnLoopback(const SandboxSpec& spec, std::vector<UniqueFd>& listeners);

// Answers one request to kSocketSource.
absl::Status HandOutSockets(int source);

}  // namespace spawnd::sandbox
