#pragma once

#include "absl/status/status.h"
#include "helpers/ssh/control.h"

namespace spawnd::remote {

// A worker's exit overtakes its output. This waits until ssh has written all of that, or until
// KillWanted(). An error means that some of it may be lost.
absl::Status AwaitOutput(ControlShell& control, bool terminal);

}  // namespace spawnd::remote
