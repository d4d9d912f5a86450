#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/adopt/agent_key.h"
#include "client/cli/adopt/agents.h"

// The text of the profiles that `init` writes.
namespace spawnd::cli {

struct AgentRequest {
  std::string profile;
  bool own_account = false;  // It was given a name, and shares its projects with no other profile.
  std::string root;
  std::string main_checkout;  // Without it, git would not work in a linked worktree.
  std::vector<std::string> shared_with;
  std::optional<KeySource> key;
};

// A policy with the one profile `default`.
std::string FirstPolicy(const std::string& root);

absl::StatusOr<std::string> AgentProfile(const Agent& agent, const AgentRequest& request,
                                         const UserTools& tools);

}  // namespace spawnd::cli
