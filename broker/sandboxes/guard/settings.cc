#include "broker/sandboxes/guard/settings.h"

#include "absl/algorithm/container.h"
#include "base/daemon/programs.h"
#include "base/paths.h"
#include "base/status.h"
#include "broker/sandboxes/guard/covers.h"
#include "broker/secrets/impersonation.h"
#include "policy/model/backends.h"

namespace spawnd::broker {
namespace {

using policy::Mount;

void AddTree(const std::string& path, const policy::FileId& id, bool writable, bool shallow,
             git::Settings& settings) {
  git::Settings::Tree& tree = *settings.add_trees();
  tree.set_path(path);
  tree.set_inode(id.inode);
  tree.set_writable(writable);
  tree.set_shallow(shallow);
}

bool InTrees(const git::Settings& settings, const std::string& path) {
  return absl::c_any_of(settings.trees(),
                        [&](const auto& tree) { return IsWithin(path, tree.path()); });
}

bool IsWritableBind(const Mount& mount) {
  return mount.kind == Mount::Kind::kBind && mount.writable;
}

// The plan's covers, which are mounted again when the host replaces their files.
void AddKept(const policy::SpawnPlan& plan, git::Settings& settings) {
  for (const Mount& cover : plan.mounts) {
    // Not a worktree's record, or each new worktree would need a new helper.
    if (cover.kind != Mount::Kind::kHide &&
        (cover.kind != Mount::Kind::kReadOnly || cover.if_needed))
      continue;
    const Mount* bind = BindUnder(plan, cover.target);
    // The system's own hidden files are not worth a helper to themselves.
    const bool by_policy = !cover.if_needed && cover.target != "/etc/spawnd";
    if (bind == nullptr || (!by_policy && plan.guard.trees.empty())) continue;
    if (!InTrees(settings, bind->source)) {
      AddTree(bind->source, bind->id.value_or(policy::FileId()), false, true, settings);
    }
    git::Settings::Kept& kept = *settings.add_kept();
    kept.set_path(Rebase(cover.target, bind->target, bind->source));
    kept.set_hidden(by_policy && cover.kind == Mount::Kind::kHide);
  }
}

}  // namespace

git::Settings WorkersIds(const Account& worker) {
  git::Settings settings;
  settings.set_uid(worker.uid);
  settings.set_gid(worker.gid);
  settings.mutable_groups()->Add(worker.groups.begin(), worker.groups.end());
  return settings;
}

std::optional<git::Settings> GuardSettings(const policy::SpawnPlan& plan) {
  const policy::Access& access = plan.access;
  const policy::GuardPlan& guard = plan.guard;
  git::Settings settings = WorkersIds(access.worker);
  for (const policy::Resolved& tree : guard.trees) {
    const bool writable = absl::c_any_of(plan.mounts, [&](const Mount& mount) {
      // What lies in an inner tree is that one's.
      const bool own = plan.workspace.TreeAt(mount.source).size() <= tree.path.size();
      return IsWritableBind(mount) &&
             ((own && IsWithin(mount.source, tree.path)) || IsWithin(tree.path, mount.source));
    });
    AddTree(tree.path, tree.id, writable, false, settings);
  }
  for (const Mount& mount : plan.mounts) {
    if (mount.kind <= Mount::Kind::kTmpfs || mount.kind == Mount::Kind::kSymlink) {
      git::Settings::Place& place = *settings.add_places();
      place.set_path(mount.target);
      if (mount.kind == Mount::Kind::kSymlink) place.set_leads_to(JoinPath("/", mount.source));
    }
    if (IsWritableBind(mount) && !InTrees(settings, mount.source))
      settings.add_unchecked(mount.source);
    if (mount.kind != Mount::Kind::kState || IsWithin(mount.target, kRunDirectory)) continue;
    git::Settings::Home& home = *settings.add_homes();
    home.set_path(mount.source);
    home.set_inside(mount.target);
    home.set_mode(mount.mode);
  }
  AddKept(plan, settings);
  if (settings.trees().empty()) return std::nullopt;
  settings.set_caller(access.caller.uid);
  settings.set_profile(access.profile.name);
  settings.set_workspace(plan.workspace.path());
  for (const policy::AddedDirectory& added : plan.workspace.added) settings.add_added(added.path);
  settings.set_view(guard.view);
  settings.set_store(guard.store);
  settings.set_guard(guard.guard);
  settings.set_nested(absl::c_linear_search(access.profile.syscalls.allow, "@nested"));
  settings.set_strict(guard.strict);
  settings.set_forbidden_mode_bits(plan.forbidden_mode_bits);
  settings.set_home(access.requester.home);
  settings.set_has_image(policy::BackendOf(access.profile).has_image);
  for (const auto* hide : {&plan.workspace.covers.hide, &access.profile.filesystem.hide}) {
    settings.mutable_hide()->mutable_patterns()->Add(hide->begin(), hide->end());
  }
  for (const policy::Strings& show : guard.show) {
    settings.add_show()->mutable_patterns()->Add(show.begin(), show.end());
  }
  settings.mutable_own_env_files()->Add(plan.sources.env_files.begin(),
                                        plan.sources.env_files.end());
  for (const policy::GuardPlan::Global& file : guard.globals) {
    git::Settings::Global& global = *settings.add_globals();
    global.set_path(file.path);
    global.set_real_path(file.real_path);
    global.set_content(file.content);
  }
  return settings;
}

absl::StatusOr<policy::SpawnPlan> GuardSandbox(const git::Settings& settings,
                                               const policy::BrokerConfig& config) {
  using enum Mount::Kind;
  policy::SpawnPlan plan;
  plan.access.requester = plan.access.worker = {
      settings.uid(), settings.gid(), {settings.groups().begin(), settings.groups().end()}};
  plan.forbidden_mode_bits = settings.forbidden_mode_bits();
  const Impersonation rights(plan.access, config);
  const policy::Host& host = rights.views().worker;
  std::vector<Mount>& mounts = plan.mounts;
  mounts = {{.kind = kDev, .target = "/dev"},
            {.kind = kTmpfs, .target = "/tmp", .writable = true, .mode = 0700}};
  for (const char* path : {"/usr", "/bin", "/lib", "/lib64"}) {
    const policy::Resolved found = host.Resolve(path);
    if (IsShortage(found.error)) return absl::ErrnoToStatus(found.error, path);
    if (!found.is_directory()) continue;
    mounts.push_back({.kind = kBind, .target = path, .source = found.path, .id = found.id});
  }
  ASSIGN_OR_RETURN(const std::string program, ProgramPath("spawnd-git"));
  const policy::Resolved found = policy::LocalHost().Resolve(program);
  if (IsShortage(found.error)) return absl::ErrnoToStatus(found.error, program);
  ASSIGN_OR_RETURN(const std::string copy, CopyIfReplaced(program));
  mounts.push_back(!copy.empty() ? policy::FileMount(kGuardProgram, copy, 0755)
                                 : Mount{.kind = kBind,
                                         .target = kGuardProgram,
                                         .source = found.path,
                                         .id = found.id,
                                         .brokers = true});
  for (const git::Settings::Tree& tree : settings.trees()) {
    // Only the inode is compared, because a device's number can change at a reboot.
    const policy::Resolved now = host.Resolve(tree.path());
    if (IsShortage(now.error)) return absl::ErrnoToStatus(now.error, tree.path());
    if (!now.links.empty() || now.id.inode != tree.inode()) {
      return absl::NotFoundError(absl::StrCat(tree.path(), " was moved or replaced. Try again"));
    }
    mounts.push_back({.kind = kBind,
                      .target = tree.path(),
                      .source = tree.path(),
                      .id = now.id,
                      .writable = tree.writable()});
  }
  for (const std::string& path : {settings.store(), settings.view()}) {
    if (path.empty()) continue;
    mounts.push_back({.kind = kState,
                      .target = path,
                      .source = path,
                      .writable = true,
                      .brokers = true,
                      .mode = path == settings.view() ? 0777u : 0700u});
  }
  for (const git::Settings::Home& home : settings.homes()) {
    mounts.push_back({.kind = kState,
                      .target = home.path(),
                      .source = home.path(),
                      .brokers = true,
                      .mode = home.mode()});
  }
  absl::c_stable_sort(mounts, [](const Mount& a, const Mount& b) { return a.target < b.target; });
  return plan;
}

}  // namespace spawnd::broker
