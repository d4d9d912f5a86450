#include "policy/plan/revocation.h"

#include "absl/algorithm/container.h"
#include "base/paths.h"
#include "base/refusal.h"
#include "base/text.h"
#include "policy/model/commands.h"
#include "policy/model/env/environment.h"
#include "policy/model/keys/comparison.h"
#include "policy/model/keys/live.h"
#include "policy/plan/network.h"
#include "policy/plan/sensitive/wide_roots.h"

namespace spawnd::policy {
namespace {

// In the order of Loses.
constexpr const char* kLosses[] = {"user",      "backend",      "command",
                                   "secrets",   "variables",    "ssh-agent",
                                   "workspace", "files",        "view of a protected path",
                                   "network",   "system calls", "timeout",
                                   "resources"};
static_assert(std::size(kLosses) == static_cast<size_t>(Loses::kNothing));

// What a grant or the workspace put there, and not what every sandbox has.
bool IsGranted(const Mount& mount) {
  return mount.kind == Mount::Kind::kBind && !mount.brokers && mount.source != "/usr" &&
         mount.source != "/etc";
}

bool IsWorkspace(const Mount& mount, const SpawnPlan& plan) {
  return absl::c_any_of(plan.workspace.trees,
                        [&](const Resolved& tree) { return tree.path == mount.source; });
}

// The spawn's grants as they were mounted: a link in the policy may lead elsewhere by now.
void HoldMounts(const SpawnPlan& plan, Profile& held) {
  held.filesystem.read = held.filesystem.write = {};
  std::set<std::string> trees;
  for (const Mount& mount : plan.mounts) {
    // What every sandbox has, such as /usr, is planned for no file in particular.
    if (mount.kind != Mount::Kind::kBind || mount.brokers || mount.planned.first == FileId())
      continue;
    // Each tree of the workspace has one mount, which the roots account for.
    const bool tree = IsWorkspace(mount, plan) && mount.source == mount.target &&
                      mount.writable == plan.workspace.IsWritable(mount.source);
    if (tree && trees.insert(mount.source).second) continue;
    Filesystem& files = held.filesystem;
    (mount.writable ? files.write : files.read).push_back({mount.source, mount.target});
  }
}

// The spawn's profile, cut down to what the spawn has of it, for a comparison with `now`.
Profile Held(const SpawnPlan& plan, const Strings& names, const Access& now) {
  const Profile& old = plan.access.profile;
  Profile held = old;
  if (now.worker.uid == plan.access.worker.uid) held.run_as = now.profile.run_as;
  // Any command that the old profile allowed may still be running in a named sandbox.
  if (plan.sandbox.empty() && CheckCommand(now.profile, plan.argv).ok()) held.commands.emplace();

  const Strings own = OwnNames(old);
  std::erase_if(held.env.inherit, [&](const auto& glob) { return AnyGlobMatches(own, glob); });
  held.env.from_caller.clear();  // Each offered name is asked about instead.
  held.env.allow = names;
  std::erase_if(held.env.allow, [&](const auto& name) { return old.secrets.contains(name); });
  std::erase_if(held.secrets,
                [&](const auto& secret) { return !absl::c_linear_search(names, secret.first); });

  held.workspace.roots.clear();
  for (const Resolved& tree : plan.workspace.trees) held.workspace.roots.push_back(tree.path);
  held.workspace.writable = plan.workspace.writable;
  const Filesystem& files = now.profile.filesystem;
  if (old.filesystem.read != files.read || old.filesystem.write != files.write) {
    HoldMounts(plan, held);
  }
  // The host's network has all that another mode gives.
  if (now.profile.network.mode == Network::Mode::kHost) held.network = now.profile.network;
  held.limits.timeout = plan.timeout;
  return held;
}

Loses FirstLossByKeys(const SpawnPlan& plan, const Strings& names, const Access& now,
                      const PathChecker& checker) {
  Profile profile = now.profile;
  for (std::string& root : profile.workspace.roots)
    root = checker.views().caller.Resolve(root).path;
  // No link that a worker could have made, or that has taken a mounted path's place, has a say.
  const auto real = [&](const std::string& path) {
    const auto is_source = [&](const Mount& mount) {
      return IsGranted(mount) && mount.source == path;
    };
    if (absl::c_any_of(plan.mounts, is_source)) return path;
    const Resolved resolved = checker.host().Resolve(path);
    return checker.protected_paths().PlantedLink(resolved) == nullptr ? resolved.path : path;
  };
  const auto stops = [](const Key& key) { return key.loses != Loses::kNothing; };
  const Profile held = Held(plan, names, now);
  Loses first = Loses::kNothing;
  for (const Gain& gain :
       GainsOver({profile, now.worker}, {held, plan.access.worker}, real, stops)) {
    first = std::min(first, gain.row->loses);
  }
  return first;
}

// The comparison takes a new cover below an old one for no change. But a cover follows links, which
// only this machine knows of. Relative entries start at each of `tops`.
bool AddsLinkedCover(const Strings& old, const Strings& now, const Strings& tops,
                     const Host& host) {
  return absl::c_any_of(now, [&](const std::string& entry) {
    return !absl::c_linear_search(old, entry) && absl::c_any_of(tops, [&](const std::string& top) {
      return !host.Resolve(JoinPath(top, entry)).links.empty();
    });
  });
}

// The gate goes by what the files held when the spawn began.
bool KeepsAgentFiles(const SpawnPlan& plan, const Access& access, const PathChecker& checker) {
  const SshAgent& agent = access.profile.ssh_agent;
  if (plan.access.profile.ssh_agent.mode != SshAgent::Mode::kFilter ||
      agent.mode != SshAgent::Mode::kFilter) {
    return true;
  }
  const absl::StatusOr<AgentPlan> now = PlanAgent(access, checker);
  const auto kept = [&](const std::string& key) { return absl::c_linear_search(now->keys, key); };
  if (!now.ok() || !absl::c_all_of(plan.agent.keys, kept)) return false;
  return !agent.hosts || OnlyAddsHosts(plan.agent, *now);
}

// Another profile's new secret may lie in what this spawn has mounted.
bool ShowsNothingProtected(const SpawnPlan& plan, const PathChecker& checker) {
  return checker.CheckBase().ok() && absl::c_all_of(plan.mounts, [&](const Mount& mount) {
           const PathChecker::Use use = {.writable = mount.writable,
                                         .workspace = IsWorkspace(mount, plan)};
           return !IsGranted(mount) || checker.CheckExposure(mount.source, use).ok();
         });
}

}  // namespace

absl::Status CheckStillGranted(const SpawnPlan& plan, const Strings& held, const Access& now,
                               const PathChecker& checker) {
  Loses loss = FirstLossByKeys(plan, held, now, checker);
  const auto unless = [&loss](bool kept, Loses what) { loss = kept ? loss : std::min(loss, what); };
  unless(now.worker.uid == plan.access.worker.uid, Loses::kUser);
  for (const std::string& name : plan.offered) {
    unless(CheckOffered(now.profile, name).ok(), Loses::kVariables);
  }
  const Profile& old = plan.access.profile;
  Strings trees = plan.workspace.Tops();
  for (const Resolved& tree : plan.workspace.trees) trees.push_back(tree.path);
  Strings roots = now.profile.workspace.roots;
  for (std::string& root : roots) root = checker.views().caller.Resolve(root).path;
  for (const std::string& tree : trees) {
    unless(LeftOutOf(roots, tree, now, checker.views().caller).empty(), Loses::kWorkspace);
  }
  for (const auto list : {&Workspace::read_only, &Workspace::hide}) {
    unless(
        !AddsLinkedCover(old.workspace.*list, now.profile.workspace.*list, trees, checker.host()),
        Loses::kWorkspace);
  }
  unless(!AddsLinkedCover(old.filesystem.hide, now.profile.filesystem.hide, {"/"}, checker.host()),
         Loses::kFiles);
  unless(KeepsAgentFiles(plan, now, checker), Loses::kAgent);
  unless(ShowsNothingProtected(plan, checker), Loses::kProtectedPath);
  if (loss == Loses::kNothing) return absl::OkStatus();
  return Refuse(reason::kRevoked, checker.who(), " would no longer give it its ",
                kLosses[static_cast<int>(loss)]);
}

absl::Status CheckHoldsNoMore(SpawnPlan plan, Strings held, const Access& now,
                              const PathChecker& checker) {
  Profile& profile = plan.access.profile;
  std::erase_if(held, [&](const std::string& name) {
    return profile.secrets.contains(name) && !profile.secrets.at(name).hosts.empty();
  });
  profile = AppliedLive(profile, now.profile);
  profile.ssh_agent = {};  // Its gate goes by the new files too.
  return CheckStillGranted(plan, held, now, checker);
}

SpawnPlan PlanGates(const Profile& born, const SpawnPlan& latest, const Access& now,
                    const PathChecker& checker) {
  SpawnPlan rules = {.access = latest.access, .workspace = latest.workspace};
  Profile& profile = rules.access.profile = AppliedLive(born, now.profile);
  profile.env = now.profile.env;  // For IsPlaceholder().
  // A file that cannot be used takes away only what depends on it.
  if (const Network& network = now.profile.network;
      network.mode == Network::Mode::kProxy && profile.network.ca_files != network.ca_files) {
    profile.network.ca_files = network.ca_files;
    rules.mounts = {AuthoritiesFile(now.profile, checker).value_or(FileMount(kAuthorities, ""))};
  }
  const absl::StatusOr<AgentPlan> agent = PlanAgent(now, checker);
  if (!agent.ok() || profile.ssh_agent.mode == SshAgent::Mode::kOff) profile.ssh_agent = {};
  rules.agent = agent.value_or(AgentPlan());
  if (const std::string& socket = profile.ssh_agent.socket; !socket.empty()) {
    rules.upstream_agents = {{socket}};
  } else if (latest.access.profile.ssh_agent.socket.empty()) {
    rules.upstream_agents = latest.upstream_agents;
  }
  return rules;
}

}  // namespace spawnd::policy
