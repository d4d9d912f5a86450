#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "spawnd/unique_fd.h"

namespace spawnd::client {

// Connects to a broker's socket, and waits a bounded time for room in a full backlog. `refused`, if
// not null, learns whether the path has no listener behind it.
absl::StatusOr<UniqueFd> ConnectToBroker(const std::string& path, bool* refused);

}  // namespace spawnd::client
