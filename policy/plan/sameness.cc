#include "policy/plan/sameness.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "policy/model/backends.h"
#include "policy/model/keys/key.h"
#include "policy/model/keys/live.h"
#include "policy/model/routes.h"
#include "policy/plan/backends/backend.h"

namespace spawnd::policy {
namespace {

std::string Where(const Access& access) {
  const std::string target = BackendTarget(access);
  return absl::StrCat(BackendOf(access.profile).name, target.empty() ? "" : " ", target);
}

std::string WorkspaceOf(const SpawnPlan& plan) {
  return plan.workspace.path().empty() ? "none" : Printable(plan.workspace.path());
}

// Copies of the system's files and of known_hosts may age: they change often, and grant nothing.
// So may spawnd's own programs, which an upgrade replaces.
std::vector<const Mount*> FixedMounts(const SpawnPlan& plan, const Profile& now) {
  std::vector<const Mount*> mounts;
  for (const Mount& mount : plan.mounts) {
    const auto fills = [&mount](const Grant& grant) { return grant.to == mount.target; };
    const bool may_age = mount.kind == Mount::Kind::kFile
                             ? absl::c_none_of(now.filesystem.home_files, fills)
                             : mount.kind == Mount::Kind::kBind && mount.brokers;
    if (mount.target == kAuthorities ? HasAuthorities(now)
                                     : !may_age && mount.kind < Mount::Kind::kPin) {
      mounts.push_back(&mount);
    }
  }
  return mounts;
}

const Mount* FirstDifference(const SpawnPlan& old, const SpawnPlan& now) {
  const std::vector<const Mount*> had = FixedMounts(old, now.access.profile);
  const std::vector<const Mount*> wanted = FixedMounts(now, now.access.profile);
  const auto [left, right] =
      absl::c_mismatch(had, wanted, [](const Mount* a, const Mount* b) { return *a == *b; });
  if (right != wanted.end() && wanted.size() >= had.size()) return *right;
  return left != had.end() ? *left : nullptr;
}

// Whether the key has a say in each command, and none in the sandbox but through its mounts.
bool IsPerCommand(const Key& key, const Profile& profile) {
  // The remote shell is told before its command is known.
  if (key.name == "env.unset") return !BackendOf(profile).remote;
  using enum Loses;
  constexpr Loses kKinds[] = {kCommand, kSecrets, kVariables, kTimeout, kNothing};
  return (key.applies != Applies::kLive && absl::c_linear_search(kKinds, key.loses)) ||
         key.name == "workspace.roots" || key.name == "workspace.shared_with";
}

// The first key that a sandbox which was built for `born` cannot follow, or "".
std::string FixedKeyThatChanged(const Profile& born, const Profile& now) {
  if (HasPlaceholders(now) && !HasPlaceholders(born)) return "a secret's hosts";
  const Profile live = AppliedLive(born, now);
  for (const Key& key : Keys()) {
    const auto same = [&]<typename T>(const T* value) {
      return *value == *std::get<const T*>(key.field(live, ""));
    };
    if (key.secret_kind() || IsPerCommand(key, now)) continue;
    if (!std::visit(same, key.field(now, ""))) return std::string(key.name);
  }
  return "";
}

}  // namespace

std::string WhyNotReusable(const SpawnPlan& old, const SpawnPlan& now) {
  const Access& was = old.access;
  const Access& is = now.access;
  if (was.profile.backend != is.profile.backend) {
    if (Where(was) == Where(is)) return "the backend's settings changed";
    return absl::StrCat("the backend changed from ", Where(was), " to ", Where(is));
  }
  if (was.restriction != is.restriction) return "it is narrowed in another way than this command";
  // Only a named sandbox follows its caller to a new agent, as after a new login.
  if (now.sandbox.empty() && (was != is || old.upstream_agents != now.upstream_agents)) {
    return "the profile or the caller's ssh-agent changed";
  }
  const std::string key = was == is ? "" : FixedKeyThatChanged(was.profile, is.profile);
  if (!key.empty()) return "the profile changed in " + key;
  if (was.home_id != is.home_id) return "its home was set aside";
  if (was.requester != is.requester || was.worker != is.worker) {
    return "the caller's account or groups changed";
  }
  if (old.workspace.path() != now.workspace.path()) {
    return absl::StrCat("the workspace changed from ", WorkspaceOf(old), " to ", WorkspaceOf(now));
  }
  if (old.workspace.added != now.workspace.added)
    return "its added directories (--add-dir) changed";
  if (old.target != now.target) return "the backend's program, key or known hosts changed";
  if (const Mount* mount = FirstDifference(old, now)) {
    return absl::StrCat(Printable(mount->target), " was created, replaced or removed");
  }
  return "";
}

std::vector<Mount> CoversOf(const SpawnPlan& plan) {
  std::vector<Mount> covers;
  absl::c_copy_if(plan.mounts, std::back_inserter(covers),
                  [](const Mount& mount) { return mount.kind >= Mount::Kind::kPin; });
  return covers;
}

}  // namespace spawnd::policy
