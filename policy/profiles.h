#ifndef SPAWND_POLICY_PROFILES_H_
#define SPAWND_POLICY_PROFILES_H_

#include <map>
#include <string>
#include <vector>

#include "policy/document.h"
#include "policy/policy.h"

namespace spawnd::policy {

// Reads each profile's table once, over a copy of the profile that it extends. `complete` is false
// if some file could not be read, so that a missing parent may be no mistake.
std::map<std::string, Profile> ResolveProfiles(const std::vector<Value>& tables, bool complete);

}  // namespace spawnd::policy

#endif  // SPAWND_POLICY_PROFILES_H_
