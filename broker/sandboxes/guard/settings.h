#pragma once

#include <optional>

#include "helpers/git/messages/git.pb.h"
#include "policy/plan/plan.h"

namespace spawnd::broker {

// Settings that have nothing else.
git::Settings WorkersIds(const Account& worker);

// What spawnd-git is told for a spawn. None if it has no workspace and hides nothing.
std::optional<git::Settings> GuardSettings(const policy::SpawnPlan& plan);

// The sandbox that it runs in, which has the worker's ids, /usr, the trees and its own state.
absl::StatusOr<policy::SpawnPlan> GuardSandbox(const git::Settings& settings,
                                               const policy::BrokerConfig& config);

inline constexpr char kGuardProgram[] = "/run/spawnd/spawnd-git";

}  // namespace spawnd::broker
