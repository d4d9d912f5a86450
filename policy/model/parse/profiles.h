#pragma once

#include <map>
#include <string>
#include <vector>

#include "policy/model/parse/document.h"
#include "policy/model/parse/names.h"
#include "policy/model/policy.h"

namespace spawnd::policy {

// Reads each profile's table once, over a copy of the profile that it extends.
std::map<std::string, Profile> ResolveProfiles(const std::vector<Value>& tables, Names& names);

}  // namespace spawnd::policy
