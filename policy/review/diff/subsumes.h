#pragma once

#include <string>
#include <vector>

#include "policy/model/policy.h"

// Whether a list already allows all that one entry would. In doubt, it does not.
namespace spawnd::policy {

bool CoversGlob(const Strings& globs, const std::string& glob);

// Whether some name matches both `glob` and one of `globs`.
bool MeetsGlob(const Strings& globs, const std::string& glob);

bool CoversCommand(const Profile& profile, const Strings& pattern);

// Whether `path` is or lies below one of `directories`, as text.
bool CoversPath(const Strings& directories, const std::string& path);

bool CoversPorts(std::vector<PortRange> ranges, PortRange range);

// For network.allow.
bool CoversRoute(const std::vector<HostRule>& allow, const HostRule& rule);

// For a secret's hosts.
bool CoversHost(const std::vector<HostRule>& hosts, const HostRule& rule);

bool CoversLogin(const std::vector<Login>& logins, const Login& login);

}  // namespace spawnd::policy
