#pragma once

#include <span>

#include "broker/sandboxes/ssh/connection.h"

namespace spawnd::broker::ssh {

// A worker's exit overtakes its output. This waits until ssh has written all of that to `streams`,
// or until `killed`. `socket` is the session's. An error means that some of it may be lost.
absl::Status AwaitOutput(Connection& connection, int socket, std::span<const UniqueFd> streams,
                         const Event& killed);

}  // namespace spawnd::broker::ssh
