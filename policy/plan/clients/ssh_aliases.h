#pragma once

#include <string>

#include "policy/plan/access.h"
#include "policy/plan/paths/host.h"

namespace spawnd::policy {

// Configuration for ssh that gives the HostName, Port and User of each alias in the user's
// ~/.ssh/config that leads where the profile may go. Nothing else of that file is in it.
std::string SshAliases(const Access& access, const Host& host);

}  // namespace spawnd::policy
