#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace spawnd::sandbox {

// The seccomp program for a worker: the default allowlist, plus `allow`, less `deny`. Entries are
// system-call names, "@debug" or "@nested". It can give no file the `forbidden_bits`, of S_ISUID
// and S_ISGID. `one_user` says that the sandbox maps only the worker, who is neither root nor
// nobody. Each distinct filter is compiled once. Thread-safe.
absl::StatusOr<std::string> WorkerFilter(const std::vector<std::string>& allow,
                                         const std::vector<std::string>& deny,
                                         mode_t forbidden_bits = 0, bool one_user = false);

}  // namespace spawnd::sandbox
