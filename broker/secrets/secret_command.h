#pragma once

#include <span>

#include "absl/status/statusor.h"
#include "base/daemon/wait.h"
#include "base/secret.h"
#include "policy/plan/plan.h"

namespace spawnd::broker {

// Runs a secret's command and returns its output. It gives up when `wait` says so.
// No error quotes anything that the command wrote.
absl::StatusOr<Secret> RunSecretCommand(const policy::SecretSource& secret,
                                        const policy::SpawnPlan& plan, const WaitContext& wait);

}  // namespace spawnd::broker
