#include "policy/plan/sameness.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "policy/model/backends.h"
#include "policy/plan/backends/backend.h"

namespace spawnd::policy {
namespace {

std::string Where(const Access& access) {
  const std::string target = BackendTarget(access);
  return absl::StrCat(BackendOf(access.profile).name, target.empty() ? "" : " ", target);
}

std::string WorkspaceOf(const SpawnPlan& plan) {
  return plan.workspace.trees.empty() ? "none" : Printable(plan.workspace.path());
}

// Copies of the system's files and of known_hosts may age: they change often, and grant nothing.
std::vector<const Mount*> MountsThatMatter(const SpawnPlan& plan) {
  std::vector<const Mount*> mounts;
  for (const Mount& mount : plan.mounts) {
    const auto fills = [&mount](const Grant& grant) { return grant.to == mount.target; };
    if (mount.kind != Mount::Kind::kFile || mount.target == kAuthorities ||
        absl::c_any_of(plan.access.profile.filesystem.home_files, fills)) {
      mounts.push_back(&mount);
    }
  }
  return mounts;
}

// A cover does not reach a file that came later, and falls off one that the host has replaced.
const Mount* FirstDifference(const SpawnPlan& old, const SpawnPlan& now) {
  const std::vector<const Mount*> had = MountsThatMatter(old);
  const std::vector<const Mount*> wanted = MountsThatMatter(now);
  const auto [left, right] =
      absl::c_mismatch(had, wanted, [](const Mount* a, const Mount* b) { return *a == *b; });
  if (right != wanted.end() && wanted.size() >= had.size()) return *right;
  return left != had.end() ? *left : nullptr;
}

}  // namespace

std::string WhyNotReusable(const SpawnPlan& old, const SpawnPlan& now) {
  if (old.access.profile.backend != now.access.profile.backend) {
    const std::string from = Where(old.access);
    const std::string to = Where(now.access);
    if (from == to) return "the backend's settings changed";
    return absl::StrCat("the backend changed from ", from, " to ", to);
  }
  if (old.access.profile != now.access.profile) return "the profile changed";
  if (old.access.home_id != now.access.home_id) return "its home was set aside";
  if (old.access != now.access) return "the caller's account or groups changed";
  if (old.workspace.path() != now.workspace.path()) {
    return absl::StrCat("the workspace changed from ", WorkspaceOf(old), " to ", WorkspaceOf(now));
  }
  if (old.target != now.target) return "the backend's program, key or known hosts changed";
  // A named sandbox follows its caller to a new agent, as after a new login.
  if (now.sandbox.empty() && old.upstream_agents != now.upstream_agents) {
    return "the caller's ssh-agent changed";
  }
  if (old.agent.keys != now.agent.keys ||
      (now.access.profile.ssh_agent.hosts && !OnlyAddsHosts(old.agent, now.agent))) {
    return "the ssh-agent's keys or known hosts changed";
  }
  if (const Mount* mount = FirstDifference(old, now)) {
    return absl::StrCat(Printable(mount->target), " was created, replaced or removed");
  }
  return "";
}

}  // namespace spawnd::policy
