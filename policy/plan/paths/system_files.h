#pragma once

#include <string>
#include <vector>

#include "policy/plan/access.h"
#include "policy/plan/paths/host.h"
#include "policy/plan/paths/mount.h"
#include "policy/plan/paths/path_checker.h"

namespace spawnd::policy {

// The worker's SHELL.
std::string LoginShell(const Host& host);

// The paths below the host's directory `top` that the worker could read, but not every user.
absl::StatusOr<Strings> PrivateFiles(const std::string& top, const Account& worker,
                                     const Host& host);

// The files in /etc that make a sandbox look like an ordinary machine: passwd, group, hosts,
// resolv.conf, localtime, the trusted authorities and the ssh client's configuration.
std::vector<Mount> SystemFiles(const Access& access, const BrokerConfig& broker,
                               const PathChecker& checker);

// The content of a file that any user may read, and that the profile does not hide.
std::optional<std::string> PublicText(const char* path, const Access& access, const Host& host);

}  // namespace spawnd::policy
