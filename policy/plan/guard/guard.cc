#include "policy/plan/guard/guard.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/digest/digest.h"
#include "base/paths.h"
#include "base/refusal.h"
#include "base/text.h"
#include "policy/model/routes.h"
#include "policy/plan/network.h"
#include "policy/plan/plan.h"

namespace spawnd::policy {
namespace {

constexpr size_t kMaxGlobalBytes = 256 << 10;

std::vector<GuardPlan::Global> ReadGlobals(const std::string& home, const Host& host) {
  std::vector<GuardPlan::Global> globals;
  for (const std::string& path :
       Strings{"/etc/gitconfig", home + "/.gitconfig", home + "/.config/git/config"}) {
    const Resolved file = host.Resolve(path);
    if (!file.is_file()) continue;
    globals.push_back({path, file.path, host.Read(file.path, kMaxGlobalBytes).value_or("")});
  }
  return globals;
}

// A work tree, a bare repository or a directory of those. Other grants, such as caches, can be
// huge.
bool HoldsRepository(const std::string& directory, const Host& host) {
  return absl::c_any_of(host.List(directory).value_or(Strings()), [](const std::string& name) {
    return name == "HEAD" || name.ends_with(".git");
  });
}

bool ListsGit(const Profile& profile) {
  return profile.commands && absl::c_any_of(*profile.commands, [](const Strings& pattern) {
           return !pattern.empty() && Basename(pattern[0]) == "git";
         });
}

void SetGitVariables(SpawnPlan& plan) {
  Strings settings;
  // Their records are read-only, and `git gc` gives up if it cannot expire their reflogs.
  if (!plan.workspace.other_worktrees.empty()) {
    settings = {"gc.reflogExpire=never", "gc.reflogExpireUnreachable=never",
                "gc.worktreePruneExpire=never"};
  }
  // spawnd-git gives this filter to the hidden files that are tracked.
  if (!plan.workspace.covers.hide.empty()) {
    settings.insert(settings.end(),
                    {"filter.spawnd-hidden.clean=git cat-file blob :0:%f",
                     "filter.spawnd-hidden.smudge=cat", "filter.spawnd-hidden.required=true"});
  }
  // Its parent can write the repository while it runs.
  if (plan.guard.strict) {
    settings.insert(settings.end(), {"core.hooksPath=/dev/null", "core.fsmonitor=false",
                                     "protocol.ext.allow=never"});
  }
  const Profile& profile = plan.access.profile;
  // Here they win over the repository's own.
  if (!profile.git.name.empty()) settings.push_back("user.name=" + profile.git.name);
  if (!profile.git.email.empty()) settings.push_back("user.email=" + profile.git.email);
  // And here it comes after any helper of the worker's own.
  if (HasPlaceholders(profile)) {
    settings.push_back(absl::StrCat("credential.helper=", kConnectProgram, " --git-credential"));
    // Over HTTP/2, git can wait for ever if a push ends just past the proxy's window.
    settings.emplace_back("http.version=HTTP/1.1");
  }
  for (const auto& [name, secret] : profile.secrets) {
    for (const HostRule& host : secret.HasGitRules() ? secret.hosts : std::vector<HostRule>())
      settings.push_back("credential.https://" + host.ToString() + ".useHttpPath=true");
  }
  if (settings.empty()) return;
  for (std::string& setting : settings) absl::StrReplaceAll({{"'", R"('\'')"}}, &setting);
  plan.base_env["GIT_CONFIG_PARAMETERS"] = absl::StrCat("'", absl::StrJoin(settings, "' '"), "'");
}

}  // namespace

bool IsBelowPattern(const Strings& patterns, const std::string& path) {
  return absl::c_any_of(
      patterns, [&](const std::string& pattern) { return PathMatches(pattern + "/**", path); });
}

absl::Status PlanGuard(const BrokerConfig& broker, const PathChecker& checker, SpawnPlan& plan) {
  const Access& access = plan.access;
  const SpawnPlan* parent = access.caller.parent.get();
  const Strings& hide = plan.workspace.covers.hide;
  GuardPlan& guard = plan.guard;
  guard.guard = access.profile.git.guard || (parent != nullptr && parent->guard.guard);
  guard.trees = plan.workspace.trees;
  guard.strict =
      guard.guard && parent != nullptr && !guard.trees.empty() && ListsGit(access.profile);
  if (parent != nullptr) guard.show = parent->guard.show;
  Strings& show = guard.show.emplace_back();
  for (const std::string& top : plan.workspace.Tops()) {
    for (const std::string& pattern : access.profile.workspace.show)
      show.push_back(JoinPath(top, pattern));
    if (!IsBelowPattern(hide, top)) continue;
    return Refuse(reason::kCannotEnforce, checker.who(), " cannot both hide ", Printable(top),
                  " and work there. Narrow workspace.hide.");
  }
  for (const Mount& mount : plan.mounts) {
    const auto holds = [&](const Resolved& tree) { return IsWithin(mount.source, tree.path); };
    if (guard.guard && mount.kind == Mount::Kind::kBind && mount.writable &&
        absl::c_none_of(guard.trees, holds) && HoldsRepository(mount.source, checker.host())) {
      guard.trees.push_back({.path = mount.source, .id = mount.planned.first});
    }
  }
  const std::string directory =
      absl::StrCat(broker.state_dir, "/guard/", access.caller.uid, "/", access.worker.uid);
  guard.store = JoinPath(directory, "store");
  SetGitVariables(plan);
  if (guard.trees.empty()) return absl::OkStatus();

  if (guard.guard) guard.globals = ReadGlobals(access.requester.home, checker.views().caller);
  // A spawn that lacks a directory, or may only read it, must not reach its copies.
  std::string added;
  for (const AddedDirectory& one : plan.workspace.added)
    absl::StrAppend(&added, "\n", one.read_only, one.path);
  // Nor must a narrowed one reach the whole profile's, where a worker may have put secrets.
  if (const auto& only = access.restriction.secrets)
    absl::StrAppend(&added, "\nonly ", absl::StrJoin(*only, " "));
  if (access.restriction.read_only) added += "\nread-only";
  // A copy that was made before a file was hidden would still show it.
  const std::string name = Sha256Hex(absl::StrCat(
      broker.policy_path, "\n", access.home_id, "\n", guard.strict, "\n", guard.trees[0].path, "\n",
      absl::StrJoin(hide, "\n"), absl::StrJoin(access.profile.filesystem.hide, "\n"), added));
  guard.view = absl::StrCat(directory, "/views/", access.profile.name, "-", name.substr(0, 24));
  plan.mounts.push_back(
      {.kind = Mount::Kind::kState,
       .target = kGitView,
       .source = guard.view,
       .writable = plan.workspace.writable || plan.workspace.trees.empty(),
       .brokers = true,
       // A container's user may be another. The directories above keep others out.
       .mode = 0777});
  return absl::OkStatus();
}

}  // namespace spawnd::policy
