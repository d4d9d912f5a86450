#ifndef SPAWND_POLICY_VARIABLE_NAMES_H_
#define SPAWND_POLICY_VARIABLE_NAMES_H_

#include "absl/strings/string_view.h"

namespace spawnd::policy {

// Only `ssh_agent` may give or take this variable.
inline constexpr char kAgentVariable[] = "SSH_AUTH_SOCK";

inline constexpr char kVariableNameRule[] =
    "a variable's name is letters, digits and \"_\", and does not start with a digit";

bool IsVariableName(absl::string_view name);

}  // namespace spawnd::policy

#endif  // SPAWND_POLICY_VARIABLE_NAMES_H_
