#pragma once

#include "absl/status/status.h"
#include "policy/model/policy.h"

namespace spawnd::policy {

// Refuses, as COMMAND_NOT_ALLOWED, an `argv` that matches none of the profile's `commands`.
absl::Status CheckCommand(const Profile& profile, const Strings& argv);

}  // namespace spawnd::policy
