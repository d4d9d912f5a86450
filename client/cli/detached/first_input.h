#pragma once

#include <string>

#include "absl/status/status.h"
#include "client/cli/arguments.h"
#include "spawnd/client.h"

namespace spawnd::cli {

// Deals with the standard input of `run --detach`, once the spawn `id` is running. With --stdin it
// sends all of it. Otherwise it takes none, since nothing says how much the worker will read and
// the next command of a loop may need it, and says so if there could be some.
absl::Status PassDetachedInput(const Client& client, const std::string& id,
                               const RunOptions& options);

}  // namespace spawnd::cli
