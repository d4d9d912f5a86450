#pragma once

#include <string>

#include "helpers/git/messages/git.pb.h"
#include "helpers/git/watcher.h"

namespace spawnd::git {

// The host's git cannot see a worktree in a worker's kept home, and would prune its record. This
// locks each such record of the git directory `common` once, and unlocks it when the worktree has
// gone. `result` is the name under which the watcher learns what was looked at.
void LockHomeWorktrees(const Settings& settings, Watcher& watcher, const std::string& result,
                       const std::string& common);

}  // namespace spawnd::git
