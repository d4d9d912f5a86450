#pragma once

#include <string>
#include <vector>

#include "policy/plan/access.h"
#include "policy/plan/paths/host.h"
#include "policy/plan/paths/mount.h"

namespace spawnd::policy {

// The worker's SHELL.
std::string LoginShell(const Host& host);

// The files in /etc that make a sandbox look like an ordinary machine: passwd, group, hosts,
// resolv.conf, localtime and the ssh client's configuration.
std::vector<Mount> SystemFiles(const Access& access, const BrokerConfig& broker, const Host& host);

}  // namespace spawnd::policy
