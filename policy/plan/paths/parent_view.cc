#include "policy/plan/paths/parent_view.h"

#include "absl/strings/match.h"
#include "base/paths.h"
#include "base/refusal.h"
#include "base/status.h"
#include "base/text.h"
#include "policy/plan/plan.h"

namespace spawnd::policy {
namespace {

using Kind = Mount::Kind;

// The parent's cover moves with what it covers. The child's would go by the old path.
absl::Status CheckCoverInPlace(const Mount& cover, const Host& host) {
  // git removes a worktree's record as a matter of course.
  if (Basename(Dirname(cover.target)) == "worktrees") return absl::OkStatus();
  const Resolved now = host.Resolve(cover.target);
  if (!now.absent() && (!cover.id || !now.exists() || now.id == *cover.id)) return absl::OkStatus();
  return Refuse(reason::kWorkspaceNotAllowed, Printable(cover.target),
                ", which is hidden or read-only for this worker, has been moved or removed. Start "
                "the worker again, after `spawnctl stop` if its sandbox has a name.");
}

}  // namespace

absl::StatusOr<ParentView> ParentView::Of(const Caller& caller, const Host& host) {
  ParentView view;
  if (caller.parent == nullptr) return view;
  view.parent_ = caller.parent.get();
  for (const Resolved& tree : view.parent_->workspace.trees) {
    if (host.Resolve(tree.path).id != tree.id) {
      return Refuse(reason::kWorkspaceNotAllowed, Printable(tree.path),
                    " is no longer the directory that this worker has. Start the worker again.");
    }
  }
  view.covers_ = view.parent_->workspace.covers;
  // One that was made after the parent's plan is hidden from the parent too.
  for (const std::string& path : view.parent_->access.profile.filesystem.hide) {
    const std::string real = host.Resolve(path).path;
    if (view.InTrees(real)) view.covers_.hide.push_back(real);
  }
  for (const Mount& mount : view.parent_->mounts) {
    if (view.InTrees(mount.target)) RETURN_IF_ERROR(view.Inherit(mount, host));
  }
  return view;
}

// The parent's covers as they were made, with links followed, and what its other mounts lie over.
absl::Status ParentView::Inherit(const Mount& mount, const Host& host) {
  if (mount.kind == Kind::kHide || mount.kind == Kind::kReadOnly) {
    RETURN_IF_ERROR(CheckCoverInPlace(mount, host));
  }
  const bool in_place = mount.kind == Kind::kBind && mount.source == mount.target;
  // A cover would also take away the writable tree inside. IsWritable() keeps the rest read-only.
  const bool surrounds = !IsWritable(mount.target) && !InTrees(Dirname(mount.target)) &&
                         parent_->workspace.HoldsWritable(mount.target);
  if (mount.kind == Kind::kPin || (in_place && (mount.writable || surrounds))) {
    covers_.pin.push_back(mount.target);
  } else if (mount.kind == Kind::kReadOnly || in_place) {
    covers_.read_only.push_back(mount.target);
  } else {
    covers_.hide.push_back(mount.target);
  }
  return absl::OkStatus();
}

bool ParentView::IsWritable(const std::string& path) const {
  return parent_ == nullptr || parent_->workspace.IsWritable(path);
}

bool ParentView::InTrees(const std::string& path) const {
  return !parent_->workspace.TreeAt(path).empty();
}

bool ParentView::Has(const std::string& path) const {
  return parent_ == nullptr || (InTrees(path) && !IsBelowPattern(covers_.hide, path));
}

absl::Status ParentView::CheckRequested(const std::string& path) const {
  if (parent_ == nullptr || path.empty()) return absl::OkStatus();
  const bool plain = !absl::StrContains(path + "/", "/../");
  return plain && Has(NormalizePath(path)) ? absl::OkStatus() : Outside(path);
}

absl::Status ParentView::Outside(const std::string& path) {
  return Refuse(reason::kWorkspaceNotAllowed,
                "a worker's spawns stay within its own workspace, and ", Quoted(path),
                " is not a plain path to a part of that. Run from there, or use --no-workspace.");
}

}  // namespace spawnd::policy
