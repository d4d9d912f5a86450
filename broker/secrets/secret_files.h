#pragma once

#include "policy/model/env/environment.h"
#include "policy/plan/access.h"

namespace spawnd::broker {

// Replaces each file at once, in a sandbox's `directory`, which is in memory.
absl::Status WriteSecretFiles(int directory, const policy::Variables& files,
                              const policy::Access& access, const policy::BrokerConfig& config);

}  // namespace spawnd::broker
