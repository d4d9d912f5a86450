#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/arguments.h"

namespace spawnd::cli {

// Where to look for audit logs: the directories named, else the log of --state-dir, of --system, of
// this user's broker if there is one, or of the system's.
absl::StatusOr<std::vector<std::string>> AuditDirectories(const Arguments& arguments);

}  // namespace spawnd::cli
