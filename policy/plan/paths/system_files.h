#pragma once

#include <string>
#include <vector>

#include "policy/plan/access.h"
#include "policy/plan/paths/host.h"
#include "policy/plan/paths/mount.h"

namespace spawnd::policy {

// The worker's SHELL.
std::string LoginShell(const Host& host);

// The paths below the host's directory `top` that the worker could read, but not every user.
absl::StatusOr<Strings> PrivateFiles(const std::string& top, const Account& worker,
                                     const Host& host);

// The files in /etc that make a sandbox look like an ordinary machine: passwd, group, hosts,
// resolv.conf, localtime and the ssh client's configuration.
std::vector<Mount> SystemFiles(const Access& access, const BrokerConfig& broker, const Host& host);

// Copies of the public files that programs need from a directory of /etc that is `covered`.
std::vector<Mount> NeededFiles(const std::string& covered, const Access& access, const Host& host);

}  // namespace spawnd::policy
