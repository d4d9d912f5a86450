#pragma once

#include "client/cli/arguments.h"

namespace spawnd::cli {

// spawnctl approvals --watch. It returns only after a failure, with the exit code.
int FollowQuestions(const GlobalOptions& options);

}  // namespace spawnd::cli
