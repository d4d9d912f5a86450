#pragma once

#include <map>

#include "policy/model/policy.h"

// Which profiles may work in one project.
namespace spawnd::policy {

// Each credential is a path, such as "secret/SOURCE/HOST/", and includes those below it. It names
// a source and no value, so rotation changes nothing. `filed` is as in Environment.
Strings CredentialsOf(const Profile& profile,
                      const std::multimap<std::string, std::string>& filed = {});

// The same, with those of the env files' credentials in `known` that the profile would get.
Strings CredentialsAmong(const Profile& profile, const Strings& known);

bool IncludesAll(const Strings& has, const Strings& wanted);

// Whether may_spawn leads from one profile to the other, directly or over profiles that write.
bool LeadsTo(const Policy& policy, const Profile& from, const std::string& to);

}  // namespace spawnd::policy
