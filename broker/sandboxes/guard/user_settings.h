#pragma once

#include "broker/sandboxes/local/backend.h"

namespace spawnd::broker {

// Gives `plan` the user's harmless git settings, and ssh's aliases for its hosts. The broker only
// reads the files, through `checker`, so that a change to one ends a remembered plan. spawnd-git
// parses and chooses.
absl::Status AddUserSettings(const policy::BrokerConfig& config, const policy::PathChecker& checker,
                             LocalBackend& backend, policy::SpawnPlan& plan);

}  // namespace spawnd::broker
