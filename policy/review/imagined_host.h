#pragma once

#include <map>
#include <memory>
#include <string>

#include "policy/plan/access.h"
#include "policy/plan/paths/host.h"

namespace spawnd::policy {

inline constexpr char kImaginedCredentials[] = "/run/credentials/spawnd.service";

// This machine, for many plans on one thread: it looks through /etc only once.
std::unique_ptr<Host> RealHost();

// A machine with no links and no git repository, on which each file that `profiles` name is a
// private one of the right kind, each program is installed, and any other path outside the system's
// directories is a directory. It touches nothing.
std::unique_ptr<Host> ImagineHost(const std::map<std::string, Access>& profiles,
                                  const BrokerConfig& config);

}  // namespace spawnd::policy
