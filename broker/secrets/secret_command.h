#pragma once

#include <span>

#include "absl/status/statusor.h"
#include "base/daemon/wait.h"
#include "base/secret.h"
#include "policy/model/policy.h"

namespace spawnd::broker {

// Runs a secret's command and returns its output. It gives up when `wait` says so.
// No error quotes anything that the command wrote.
absl::StatusOr<Secret> RunSecretCommand(const policy::SecretSource& secret,
                                        const std::string& search_path, const WaitContext& wait);

// The command runs under a fresh copy of this program, started as `spawnd --tether PATH
// COMMAND...`, which ends the command's whole process group even if the broker is killed.
inline constexpr char kTetherFlag[] = "--tether";
int TetherMain(const char* search_path, char** command);
// How the command ended, once the far end of the tether's descriptor 3 is readable.
absl::Status ReadTetherOutcome(int tether);

}  // namespace spawnd::broker
