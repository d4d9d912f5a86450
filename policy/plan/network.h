#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "policy/plan/context.h"
#include "policy/plan/paths/mount.h"
#include "policy/plan/paths/path_checker.h"

// What a sandbox is given so that ordinary programs find its proxy and trust its authorities.
namespace spawnd::policy {

inline constexpr char kConnectProgram[] = "/run/spawnd/bin/spawnd-connect";

absl::Status CheckPublications(const Access& access, const std::vector<Publication>& wanted);

// For the base environment.
std::map<std::string, std::string> NetworkVariables(const Profile& profile);

// The file at kAuthorities, for a profile that HasAuthorities().
absl::StatusOr<Mount> AuthoritiesFile(const Profile& profile, const PathChecker& checker);

// The start of the system's ssh configuration, in proxy mode.
std::string SshProxyConfig(const Profile& profile);

}  // namespace spawnd::policy
