#ifndef SPAWND_POLICY_ANALYSIS_IMAGINED_HOST_H_
#define SPAWND_POLICY_ANALYSIS_IMAGINED_HOST_H_

#include <map>
#include <memory>
#include <string>

#include "policy/plan/access.h"
#include "policy/plan/host.h"

namespace spawnd::policy {

inline constexpr char kImaginedCredentials[] = "/run/credentials/spawnd.service";

// A machine with no links and no git repository, on which each file that `profiles` name is a
// private one of the right kind, each program is installed, and any other path outside the system's
// directories is a directory. It touches nothing.
std::unique_ptr<Host> ImagineHost(const std::map<std::string, Access>& profiles,
                                  const BrokerFacts& facts);

}  // namespace spawnd::policy

#endif  // SPAWND_POLICY_ANALYSIS_IMAGINED_HOST_H_
