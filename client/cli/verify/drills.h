#pragma once

#include <string>
#include <vector>

#include "client/cli/verify/claims.h"

namespace spawnd::cli {

// Tries what would do harm in the real sandbox, if it got through: requests to the profile's hosts,
// changes to a repository, and limits that take long to reach. They run in a private broker in
// `directory`, on copies of the keys, with made-up secrets, a stand-in for every host and a
// repository made for the purpose.
std::vector<Comparison> RunDrills(const policy::Review& review, const policy::Profile& profile,
                                  const std::string& directory);

}  // namespace spawnd::cli
