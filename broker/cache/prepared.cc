#include "broker/cache/prepared.h"

#include <sys/utsname.h>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "base/paths.h"
#include "base/status.h"
#include "broker/sandboxes/local/spec.h"
#include "policy/model/routes.h"
#include "sandbox/host/sandbox.h"

namespace spawnd::broker {
namespace {

using policy::Mount;

bool IsHomeFile(const policy::SpawnPlan& plan, const Mount& mount) {
  return mount.kind == Mount::Kind::kFile && IsWithin(mount.target, plan.access.home);
}

// What a sandbox takes from the host besides its plan: the host's names, the directories in the
// broker's state, and the mount points in those, which the profile's workers can move.
absl::StatusOr<std::string> Surroundings(const policy::SpawnPlan& plan) {
  utsname names = {};
  uname(&names);
  std::string text = absl::StrCat(names.nodename, "\n", names.domainname);
  for (const Mount& kept : plan.mounts) {
    // Nothing is mounted in git's directories, and spawnd-git or the planner notices if one goes.
    if (kept.kind != Mount::Kind::kState || IsWithin(kept.target, kRunDirectory)) continue;
    for (const Mount& mount : plan.mounts) {
      if (!IsWithin(mount.target, kept.target) || IsHomeFile(plan, mount)) continue;
      const policy::Resolved found =
          policy::LocalHost().Resolve(Rebase(mount.target, kept.target, kept.source));
      if (!found.exists() && !found.absent()) return absl::ErrnoToStatus(found.error, found.path);
      absl::StrAppend(&text, "\n", found.error, " ", found.links.size(), " ", found.id.device, " ",
                      found.id.inode, " ", found.born, " ", found.owner);
    }
  }
  return text;
}

}  // namespace

bool PreparedSandbox::Suits(const policy::SpawnPlan& plan) {
  const policy::Profile& profile = plan.access.profile;
  // With placeholders, the sandbox trusts an authority that its request makes.
  if (!plan.sandbox.empty() || !plan.publish.empty() || policy::HasPlaceholders(profile)) {
    return false;
  }
  // A copied file may be a secret, so it has to come last, which only one in the home can.
  return absl::c_all_of(profile.filesystem.home_files, [&plan](const policy::Grant& grant) {
    return IsWithin(grant.to, plan.access.home);
  });
}

PreparedSandbox::PreparedSandbox(std::string id, std::shared_ptr<const policy::SpawnPlan> plan)
    : id_(std::move(id)), plan_(std::move(plan)) {}

PreparedSandbox::~PreparedSandbox() = default;

absl::StatusOr<std::unique_ptr<PreparedSandbox>> PreparedSandbox::Make(
    LocalBackend& backend, std::string id, std::shared_ptr<const policy::SpawnPlan> plan,
    const SharedCovers& covers) {
  std::unique_ptr<PreparedSandbox> prepared(new PreparedSandbox(std::move(id), plan));
  policy::SpawnPlan bare = *plan;
  std::erase_if(bare.mounts, [&plan](const Mount& mount) { return IsHomeFile(*plan, mount); });
  prepared->covers_ = covers;
  AddGuardCovers(covers, bare);
  // Before it is built, so that a change meanwhile counts.
  ASSIGN_OR_RETURN(prepared->surroundings_, Surroundings(*plan));
  ASSIGN_OR_RETURN(prepared->sandbox_, backend.Launch(prepared->id_, bare));
  if (prepared->sandbox_->shows_copies()) {
    return absl::UnimplementedError("its copy of /etc would age");
  }
  return prepared;
}

bool PreparedSandbox::Claim(const SharedCovers& covers) {
  if (covers != covers_ || !sandbox_->Waiting() ||
      Surroundings(*plan_).value_or("") != surroundings_)
    return false;
  sandbox::HomeFiles files;
  for (const Mount& mount : plan_->mounts) {
    if (IsHomeFile(*plan_, mount) &&
        !ToStep(mount, plan_->access.worker, *files.add_steps()).ok()) {
      return false;
    }
  }
  files.set_home(plan_->access.home);
  return files.steps().empty() || sandbox_->Furnish(files).ok();
}

std::unique_ptr<Runtime> PreparedSandbox::TakeRuntime() {
  return OneCommandRuntime(std::move(sandbox_));
}

}  // namespace spawnd::broker
