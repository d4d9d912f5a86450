#pragma once

#include "absl/status/status.h"
#include "helpers/ssh/ssh.pb.h"

namespace spawnd::remote {

// Leaves this process only its descriptors, each for the one use that it has.
absl::Status Confine(const Setup& setup);

}  // namespace spawnd::remote
