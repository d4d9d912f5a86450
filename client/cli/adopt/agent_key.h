#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/adopt/agents.h"
#include "client/cli/allow/user_tools.h"
#include "client/cli/arguments.h"

namespace spawnd::cli {

// Where an agent's key comes from: `file` or `command`.
struct KeySource {
  const AgentKey* kind = nullptr;
  std::string file;  // Absolute.
  std::vector<std::string> command;
};

// Nothing if the flags name no key. It reads a key's file, and runs its command only if the agent
// takes several kinds of key and the flags do not say which. `policy` is the policy's path.
absl::StatusOr<std::optional<KeySource>> ChooseKey(const Agent& agent, const InitFlags& flags,
                                                   const std::string& policy,
                                                   const UserTools& tools);

}  // namespace spawnd::cli
