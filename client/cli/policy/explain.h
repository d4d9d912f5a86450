#pragma once

#include "client/cli/policy/common.h"

namespace spawnd::cli {

// The request that `explain` and `verify` are about. Its workspace is that of -C or --workspace,
// else the working directory if the profile's roots cover it.
absl::StatusOr<policy::Request> RequestFor(const Arguments& arguments, const policy::Review& review,
                                           const policy::Access& access);

}  // namespace spawnd::cli
