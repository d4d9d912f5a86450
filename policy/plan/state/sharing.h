#pragma once

#include <map>
#include <set>

#include "policy/model/policy.h"

// Which profiles may work in one project.
namespace spawnd::policy {

// Each credential is a path, such as "secret/SOURCE/HOST/RULE/", and includes those below it. It
// names a source and no value, so rotation changes nothing. `filed` is as in Environment.
Strings CredentialsOf(const Profile& profile,
                      const std::multimap<std::string, std::string>& filed = {});

// The same, with those of the env files' credentials in `known` that the profile would get.
Strings CredentialsAmong(const Profile& profile, const Strings& known);

bool IncludesAll(const Strings& has, const Strings& wanted);

bool WritesProjects(const Profile& profile);

// The profiles that may_spawn leads to from this one, directly or over those that write projects.
std::set<std::string> SpawnedFrom(const Policy& policy, const Profile& from);

}  // namespace spawnd::policy
