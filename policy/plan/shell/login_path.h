#pragma once

#include <optional>

#include "policy/plan/access.h"
#include "policy/plan/paths/mount.h"

namespace spawnd::policy {

// Most systems' /etc/profile replaces PATH. This file makes a login shell keep the profile's.
std::optional<Mount> LoginPathFile(const Access& access, const Host& host);

}  // namespace spawnd::policy
