#ifndef SPAWND_SANDBOX_WORKER_FILTER_H_
#define SPAWND_SANDBOX_WORKER_FILTER_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace spawnd::sandbox {

// The seccomp program for a worker: the default allowlist, plus `allow`, less `deny`. Entries are
// system-call names, "@debug" or "@nested". With `no_set_ids`, it can make no file set-user-id or
// set-group-id. Each distinct filter is compiled once. Thread-safe.
absl::StatusOr<std::string> WorkerFilter(const std::vector<std::string>& allow,
                                         const std::vector<std::string>& deny,
                                         bool no_set_ids = false);

}  // namespace spawnd::sandbox

#endif  // SPAWND_SANDBOX_WORKER_FILTER_H_
