#include "policy/plan/access.h"

#include "base/paths.h"
#include "base/refusal.h"
#include "base/status.h"
#include "base/text.h"

namespace spawnd::policy {
namespace {

bool MayUse(const Caller& caller, const BrokerFacts& broker) { return IsOwner(caller, broker); }

// Every string in a profile that may start at "~".
std::vector<std::string*> HostPaths(Profile& profile) {
  std::vector<std::string*> paths = {&profile.ssh_agent.socket};
  const auto add = [&paths](Strings& list) {
    for (std::string& path : list) paths.push_back(&path);
  };
  add(profile.env.files);
  add(profile.env.path);
  add(profile.workspace.roots);
  add(profile.filesystem.hide);
  add(profile.ssh_agent.key_files);
  if (profile.ssh_agent.known_hosts) add(*profile.ssh_agent.known_hosts);
  for (auto& [name, secret] : profile.secrets) {
    paths.push_back(&secret.file);
    add(secret.command);
  }
  Filesystem& filesystem = profile.filesystem;
  for (auto* grants : {&filesystem.read, &filesystem.write, &filesystem.home_files}) {
    for (Grant& grant : *grants) paths.push_back(&grant.from);
  }
  return paths;
}

absl::Status MakePathsAbsolute(Access& access) {
  for (std::string* path : HostPaths(access.profile)) {
    if (access.worker.home.empty() && IsWithin(*path, "~")) {
      return Refuse(reason::kSourceUnavailable, "profile ", Quoted(access.profile.name), " uses ",
                    *path, ", but uid ", access.worker.uid,
                    " has no home directory. Write the path in full.");
    }
    *path = ExpandHome(*path, access.worker.home);
  }
  Filesystem& filesystem = access.profile.filesystem;
  for (auto* grants : {&filesystem.read, &filesystem.write, &filesystem.home_files}) {
    for (Grant& grant : *grants) {
      grant.to = grant.to.empty() ? grant.from : NormalizePath(JoinPath(access.home, grant.to));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckCaller(const Caller& caller, const BrokerFacts& broker) {
  if (caller.escaped) {
    return Refuse(reason::kCallerNotAllowed,
                  "the broker's main socket does not serve a process in a sandbox or a rootless "
                  "container, or one that exited after connecting. Call from outside it.");
  }
  if (!MayUse(caller, broker)) {
    return Refuse(reason::kCallerNotAllowed, "uid ", caller.uid,
                  " may not use this broker, which serves uid ", broker.owner.uid,
                  ". Start a broker of your own.");
  }
  return absl::OkStatus();
}

bool IsOwner(const Caller& caller, const BrokerFacts& broker) {
  return !caller.escaped && caller.uid == broker.owner.uid;
}

Strings UsableProfiles(const Policy& policy, const Caller& caller, const BrokerFacts& broker) {
  Strings names;
  for (const auto& [name, profile] : policy.profiles) {
    if (MayUse(caller, broker)) names.push_back(name);
  }
  return names;
}

absl::StatusOr<Access> Authorize(const Policy& policy, const Caller& caller,
                                 const std::string& profile, const BrokerFacts& broker) {
  RETURN_IF_ERROR(CheckCaller(caller, broker));
  if (profile.empty()) {
    return Refuse(reason::kUnknownProfile,
                  "the profile's name is empty, and there is no default profile. Name one of "
                  "those that `spawnctl profiles` lists.");
  }
  const auto found = policy.profiles.find(profile);
  if (found == policy.profiles.end()) {
    return Refuse(reason::kUnknownProfile, "unknown profile ", Quoted(profile),
                  ". Name one of those that `spawnctl profiles` lists.");
  }
  Access access = {.caller = caller,
                   .worker = broker.owner,
                   .home = JoinPath("/home", profile),
                   .profile = found->second};
  RETURN_IF_ERROR(MakePathsAbsolute(access));
  return access;
}

std::string SourceOf(const SecretSource& secret) {
  return secret.command.empty() ? "file:" + secret.file : "command:" + secret.command[0];
}

std::string ExpandHome(const std::string& path, const std::string& home) {
  return !home.empty() && IsWithin(path, "~") ? Rebase(path, "~", home) : path;
}

}  // namespace spawnd::policy
