#pragma once

#include "absl/functional/function_ref.h"
#include "broker/spawn/spawn_call.h"

namespace spawnd::broker {

// Runs `steps`, which get a spawn ready and run nothing of the caller's. If the call's
// start_timeout passes first, the call is cancelled and the result is START_TIMEOUT. Steps that are
// stuck where nothing can interrupt them do not hold up the caller's answer.
absl::Status WithinStartTimeout(SpawnCall& call, absl::FunctionRef<absl::Status()> steps);

}  // namespace spawnd::broker
