#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "sandbox/init/messages/spec.pb.h"
#include "spawnd/unique_fd.h"

namespace spawnd::sandbox {

// Runs the spec's steps, moves this process into the result with the worker's ids, and returns the
// spec's listeners that have paths. The process has a mount namespace of its own and a umask of 0.
// `public_views` has an entry for each step for which NeedsPublicView() holds, which is invalid if
// the launcher could not make the view.
absl::StatusOr<std::vector<UniqueFd>> EnterNewRoot(const SandboxSpec& spec,
                                                   std::vector<UniqueFd> public_views);

}  // namespace spawnd::sandbox
