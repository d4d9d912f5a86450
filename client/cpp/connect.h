#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "spawnd/unique_fd.h"

namespace spawnd::client {

// Connects to a broker's socket, and waits up to `patience` for room in a full backlog. `refused`,
// if not null, learns whether the path has no listener behind it.
absl::StatusOr<UniqueFd> ConnectToBroker(const std::string& path, absl::Duration patience,
                                         bool* refused);

}  // namespace spawnd::client
