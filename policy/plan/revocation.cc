#include "policy/plan/revocation.h"

#include "absl/algorithm/container.h"
#include "base/paths.h"
#include "base/refusal.h"
#include "base/text.h"
#include "policy/model/commands.h"
#include "policy/model/env/environment.h"
#include "policy/model/routes.h"

namespace spawnd::policy {
namespace {

template <typename List>
bool Subset(const List& part, const List& whole) {
  return absl::c_all_of(part, [&](const auto& item) { return absl::c_linear_search(whole, item); });
}

template <typename T>
bool WithinLimit(const std::optional<T>& old, const std::optional<T>& now) {
  return !now || (old && *old <= *now);
}

// No hosts is the widest: the worker has the value itself.
bool KeepsHosts(const std::vector<HostRule>& old, const std::vector<HostRule>& now) {
  const auto kept = [&now](const HostRule& had) {
    return absl::c_any_of(now, [&had](const HostRule& rule) {
      return NamesHosts(rule, had) && (rule.port == 0 || rule.port == had.port);
    });
  };
  return now.empty() || (!old.empty() && absl::c_all_of(old, kept));
}

bool KeepsValue(const Profile& old, const Profile& now, const std::string& name) {
  const auto secret = old.secrets.find(name);
  if (secret == old.secrets.end()) {
    return AnyGlobMatches(now.env.allow, name) && Subset(old.env.files, now.env.files);
  }
  const auto kept = now.secrets.find(name);
  return kept != now.secrets.end() && kept->second.file == secret->second.file &&
         kept->second.credential == secret->second.credential &&
         kept->second.command == secret->second.command &&
         KeepsHosts(secret->second.hosts, kept->second.hosts);
}

// Any command that the old profile allowed may still be running in a named sandbox.
bool KeepsCommands(const SpawnPlan& plan, const Profile& now) {
  if (plan.sandbox.empty()) return CheckCommand(now, plan.argv).ok();
  const auto& old = plan.access.profile.commands;
  return !now.commands || (old && Subset(*old, *now.commands));
}

bool KeepsEnv(const SpawnPlan& plan, const Profile& now) {
  const Env& old = plan.access.profile.env;
  return Subset(old.set, now.env.set) && Subset(old.path, now.env.path) &&
         Subset(old.inherit, now.env.inherit) && Subset(now.env.unset, old.unset) &&
         absl::c_all_of(plan.offered,
                        [&](const std::string& name) { return CheckOffered(now, name).ok(); });
}

bool KeepsAgent(const SshAgent& old, const SshAgent& now) {
  if (old.mode == SshAgent::Mode::kOff) return true;
  if (now.mode == SshAgent::Mode::kOff || now.socket != old.socket) return false;
  if (now.mode == SshAgent::Mode::kForward) return true;
  const bool keeps_hosts = !now.hosts || (old.hosts && Subset(*old.hosts, *now.hosts) &&
                                          old.known_hosts == now.known_hosts);
  return old.mode == now.mode && keeps_hosts && Subset(old.fingerprints, now.fingerprints) &&
         Subset(old.key_files, now.key_files) && Subset(old.sign, now.sign);
}

// The gate goes by what the files held when the spawn began.
bool KeepsAgentFiles(const SpawnPlan& plan, const Access& access, const PathChecker& checker) {
  const SshAgent& agent = access.profile.ssh_agent;
  if (plan.access.profile.ssh_agent.mode != SshAgent::Mode::kFilter ||
      agent.mode != SshAgent::Mode::kFilter) {
    return true;
  }
  const absl::StatusOr<AgentPlan> now = PlanAgent(access, checker);
  if (!now.ok() || !Subset(plan.agent.keys, now->keys)) return false;
  return !agent.hosts || OnlyAddsHosts(plan.agent, *now);
}

bool KeepsWorkspace(const SpawnPlan& plan, const Workspace& now, const Host& host) {
  const Workspace& old = plan.access.profile.workspace;
  return absl::c_all_of(plan.workspace.trees, [&](const Resolved& tree) {
    const auto covers = [&](const std::string& root) {
      return IsWithin(tree.path, host.Resolve(root).path);
    };
    return absl::c_any_of(now.roots, covers) && (now.writable || !plan.workspace.writable) &&
           Subset(now.read_only, old.read_only) && Subset(now.hide, old.hide);
  });
}

bool KeepsFilesystem(const Filesystem& old, const Filesystem& now) {
  std::vector<Grant> readable = now.read;
  readable.insert(readable.end(), now.write.begin(), now.write.end());
  return Subset(old.read, readable) && Subset(old.write, now.write) &&
         Subset(old.home_files, now.home_files) && Subset(now.hide, old.hide) &&
         (old.home == Lifetime::kPrivate || now.home == old.home) &&
         (old.tmp == Lifetime::kPrivate || now.tmp == old.tmp);
}

bool KeepsRoutes(const Profile& old, const Profile& now) {
  for (const HostRule& rule : old.network.allow) {
    for (const int usual : {80, 443}) {
      const HostRule had = {rule.host, rule.wildcard, rule.port == 0 ? usual : rule.port};
      if (!Opens(now.network.allow, had)) return false;
    }
  }
  return absl::c_all_of(old.ssh_agent.hosts.value_or(std::vector<Login>()),
                        [&](const Login& login) {
                          const std::string host = CanonicalHost(login.host).value_or("");
                          return KeyThatOpens(old, host, login.port) == nullptr ||
                                 KeyThatOpens(now, host, login.port) != nullptr;
                        });
}

bool KeepsNetwork(const Profile& old, const Profile& now) {
  const Network& had = old.network;
  const Network& has = now.network;
  if (has.mode == Network::Mode::kHost) return true;
  if (had.mode == Network::Mode::kHost || !Subset(had.local_ports, has.local_ports)) return false;
  for (const PortRange& range : had.publish) {
    if (absl::c_linear_search(has.publish, range)) continue;
    for (int port = range.first; port <= range.last; ++port) {
      if (!MayPublish(has, port)) return false;
    }
  }
  return had.mode == Network::Mode::kNone ||
         (has.mode == had.mode && has.upstream == had.upstream &&
          Subset(had.ca_files, has.ca_files) && KeepsRoutes(old, now));
}

// Another profile's new secret may lie in what this spawn has mounted.
bool ShowsNothingProtected(const SpawnPlan& plan, const PathChecker& checker) {
  return checker.CheckBase().ok() && absl::c_all_of(plan.mounts, [&](const Mount& mount) {
           if (mount.kind != Mount::Kind::kBind || mount.brokers) return true;
           if (mount.source == "/usr" || mount.source == "/etc") return true;
           const bool workspace = absl::c_any_of(plan.workspace.trees, [&](const Resolved& tree) {
             return tree.path == mount.source;
           });
           return checker
               .CheckExposure(mount.source, {.writable = mount.writable, .workspace = workspace})
               .ok();
         });
}

}  // namespace

absl::Status CheckStillGranted(const SpawnPlan& plan, const Strings& held, const Access& now,
                               const PathChecker& checker) {
  const Profile& old = plan.access.profile;
  const Profile& profile = now.profile;
  const std::pair<const char*, bool> checks[] = {
      {"user", now.worker.uid == plan.access.worker.uid},
      {"backend", old.backend == profile.backend},
      {"command", KeepsCommands(plan, profile)},
      {"secrets",
       absl::c_all_of(held,
                      [&](const std::string& name) { return KeepsValue(old, profile, name); })},
      {"variables", KeepsEnv(plan, profile)},
      {"ssh-agent",
       KeepsAgent(old.ssh_agent, profile.ssh_agent) && KeepsAgentFiles(plan, now, checker)},
      {"workspace", KeepsWorkspace(plan, profile.workspace, checker.views().caller)},
      {"files", KeepsFilesystem(old.filesystem, profile.filesystem)},
      {"view of a protected path", ShowsNothingProtected(plan, checker)},
      {"network", KeepsNetwork(old, profile)},
      {"system calls", Subset(old.syscalls.allow, profile.syscalls.allow) &&
                           Subset(profile.syscalls.deny, old.syscalls.deny)},
      {"timeout", WithinLimit(plan.timeout, profile.limits.timeout)},
      {"resources", WithinLimit(old.limits.memory_bytes, profile.limits.memory_bytes) &&
                        WithinLimit(old.limits.cpus, profile.limits.cpus) &&
                        WithinLimit(old.limits.processes, profile.limits.processes)},
  };
  for (const auto& [what, kept] : checks) {
    if (!kept)
      return Refuse(reason::kRevoked, checker.who(), " would no longer give it its ", what);
  }
  return absl::OkStatus();
}

}  // namespace spawnd::policy
