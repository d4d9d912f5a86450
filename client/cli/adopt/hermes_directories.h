#pragma once

#include <string>
#include <vector>

#include "client/cli/adopt/hermes_profile.h"

// A profile's directory has its keys, logins and sessions, and a config.yaml that can turn the
// plugin off. The first profile is "default", whose directory holds the others.
namespace spawnd::cli {

// Takes away each root and grant that is a profile's directory, or lies in another named profile's.
void KeepOutOfHermesDirectories(std::vector<ImportedProfile>& profiles);

// Every profile's directory, also those of the profiles that are left out. Where a root, a grant,
// the home or the policy lies in one, all that is beside it instead.
std::vector<std::string> HermesPathsToProtect(const std::vector<ImportedProfile>& profiles,
                                              const std::string& policy_path);

}  // namespace spawnd::cli
