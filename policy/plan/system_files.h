#ifndef SPAWND_POLICY_PLAN_SYSTEM_FILES_H_
#define SPAWND_POLICY_PLAN_SYSTEM_FILES_H_

#include <string>
#include <vector>

#include "policy/plan/access.h"
#include "policy/plan/host.h"
#include "policy/plan/mount.h"

namespace spawnd::policy {

// The worker's SHELL.
std::string LoginShell(const Host& host);

// The files in /etc that make a sandbox look like an ordinary machine: passwd, group, hosts,
// resolv.conf, localtime and the ssh client's configuration.
std::vector<Mount> SystemFiles(const Access& access, const BrokerFacts& broker, const Host& host);

}  // namespace spawnd::policy

#endif  // SPAWND_POLICY_PLAN_SYSTEM_FILES_H_
