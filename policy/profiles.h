#ifndef SPAWND_POLICY_PROFILES_H_
#define SPAWND_POLICY_PROFILES_H_

#include <map>
#include <string>
#include <vector>

#include "policy/document.h"
#include "policy/names.h"
#include "policy/policy.h"

namespace spawnd::policy {

// Reads each profile's table once, over a copy of the profile that it extends.
std::map<std::string, Profile> ResolveProfiles(const std::vector<Value>& tables, Names& names);

}  // namespace spawnd::policy

#endif  // SPAWND_POLICY_PROFILES_H_
