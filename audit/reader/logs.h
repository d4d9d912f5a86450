#pragma once

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

// Finds audit logs.
namespace spawnd::audit {

// The paths of one chain's files, oldest first. Never empty.
using Log = std::vector<std::string>;

// The logs in `places`, which are files, or directories that hold them at any depth. A *.jsonl that
// is not named as a broker would name it is a log by itself. Finding none is a NotFound error.
absl::StatusOr<std::vector<Log>> FindLogs(const std::vector<std::string>& places);

// What tells a log from others: its directory, or the file that is a log by itself.
std::string NameOf(const Log& log);

// Whether `read` failed because `path` has been pruned since it was listed.
bool WasPruned(const absl::Status& read, const std::string& path);

// Calls `read` with those logs, and again if it fails while a broker is pruning or adding files.
absl::Status ReadLogs(const std::vector<std::string>& places,
                      absl::FunctionRef<absl::Status(const std::vector<Log>&)> read);

}  // namespace spawnd::audit
