#include "sandbox/init/covers.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>

#include "base/files.h"
#include "base/paths.h"
#include "base/status.h"

namespace spawnd::sandbox {
namespace {

constexpr int kMaxAttempts = 64;
constexpr mode_t kEmptyFile = S_IFREG | 0444;
constexpr mode_t kEmptyDirectory = S_IFDIR | 0555;

// Why this kind cannot cover such a file, or null.
const char* Misfit(Step::Cover::Kind kind, mode_t mode) {
  if (kind == Step::Cover::READ_ONLY && S_ISLNK(mode)) {
    return "it is a symbolic link. Name what it leads to.";
  }
  if (kind == Step::Cover::LINK && S_ISDIR(mode)) return "it is a directory. Move it away.";
  if (kind == Step::Cover::DIRECTORY && !S_ISDIR(mode)) return "it is no directory. Move it away.";
  return nullptr;
}

}  // namespace

absl::Status InStep(const Step& step, const absl::Status& status) {
  if (status.ok()) return status;
  const std::string from = step.has_bind() ? " from " + step.bind().source() : "";
  return absl::Status(status.code(), absl::StrCat("cannot set up ", step.target(), from,
                                                  " in the sandbox: ", status.message()));
}

absl::Status CheckId(const struct stat& info, const FileId& id) {
  if (info.st_dev == id.device() && info.st_ino == id.inode()) return absl::OkStatus();
  return absl::FailedPreconditionError("it was replaced after the spawn was planned. Try again.");
}

absl::Status MountReadOnly(int source, int point) {
  ASSIGN_OR_RETURN(const UniqueFd tree, CloneTree(source, kReadOnly));
  return Attach(tree.get(), point);
}

absl::StatusOr<UniqueFd> NewEntry(int directory, mode_t mode, const std::string& content) {
  static int entries = 0;
  const std::string name = absl::StrCat(entries++);
  if (S_ISREG(mode)) {
    ASSIGN_OR_RETURN(const UniqueFd file,
                     OpenNoLinks(directory, name, O_WRONLY | O_CREAT | O_EXCL, mode & ALLPERMS));
    RETURN_IF_ERROR(WriteAll(file.get(), content));
    return CloneTree(file.get(), kReadOnly);
  }
  RETURN_IF_ERROR(Check(S_ISDIR(mode) ? mkdirat(directory, name.c_str(), mode & ALLPERMS)
                                      : symlinkat(content.c_str(), directory, name.c_str()),
                        "cannot create a cover"));
  ASSIGN_OR_RETURN(const UniqueFd entry, OpenNoLinks(directory, name, O_PATH | O_NOFOLLOW));
  return CloneTree(entry.get(), kReadOnly);
}

// No worker can mount in this namespace, so each mount here is spawnd's or the host's.
absl::StatusOr<bool> Coverer::IsCovered(const std::string& target, int point,
                                        const struct stat& info, const Step::Cover& cover) const {
  struct statx place = {};
  RETURN_IF_ERROR(Check(statx(point, "", AT_EMPTY_PATH, 0, &place), "cannot examine it"));
  if ((place.stx_attributes & STATX_ATTR_MOUNT_ROOT) == 0) return false;
  if (cover.kind() == Step::Cover::PIN) return true;
  if (cover.kind() == Step::Cover::LINK) return ReadLink(point, "").value_or("") == cover.from();
  if (cover.kind() == Step::Cover::DIRECTORY) {
    ASSIGN_OR_RETURN(const UniqueFd from, targets_.Existing(cover.from()));
    ASSIGN_OR_RETURN(const struct stat wanted, Stat(from.get()));
    return wanted.st_dev == info.st_dev && wanted.st_ino == info.st_ino;
  }
  struct statfs mount = {};
  RETURN_IF_ERROR(Check(fstatfs(point, &mount), "cannot examine its mount"));
  if ((mount.f_flags & ST_RDONLY) == 0) return false;
  if (cover.kind() == Step::Cover::READ_ONLY) return true;
  // A host's file may look the same, but lies in its directory's file system.
  ASSIGN_OR_RETURN(const UniqueFd parent, targets_.Existing(Dirname(target)));
  ASSIGN_OR_RETURN(const struct stat above, Stat(parent.get()));
  return mount.f_type == TMPFS_MAGIC && info.st_dev != above.st_dev &&
         (info.st_mode == kEmptyDirectory || (info.st_mode == kEmptyFile && info.st_size == 0));
}

absl::StatusOr<UniqueFd> Coverer::TreeFor(int point, bool directory, const Step::Cover& cover) {
  if (cover.kind() == Step::Cover::HIDE)
    return stash_(directory ? kEmptyDirectory : kEmptyFile, "");
  if (cover.kind() == Step::Cover::LINK) return stash_(S_IFLNK, cover.from());
  if (cover.kind() == Step::Cover::DIRECTORY) {
    ASSIGN_OR_RETURN(const UniqueFd from, targets_.Existing(cover.from()));
    return CloneTree(from.get(), 0);
  }
  if (cover.kind() != Step::Cover::PIN) return CloneTree(point, kReadOnly);
  ASSIGN_OR_RETURN(const bool may_create, targets_.MayCreateIn(point));
  ASSIGN_OR_RETURN(UniqueFd tree, CloneTree(point, 0));
  if (may_create) RETURN_IF_ERROR(targets_.AllowMount(tree.get()));
  return tree;
}

absl::StatusOr<bool> Coverer::Try(const std::string& target, const Step::Cover& cover) {
  const absl::StatusOr<UniqueFd> point = targets_.Existing(target);
  const bool absent =
      absl::IsNotFound(point.status()) || absl::IsFailedPrecondition(point.status());
  if (absent && cover.if_needed()) return false;
  RETURN_IF_ERROR(point.status());
  ASSIGN_OR_RETURN(const struct stat info, Stat(point->get()));
  const char* misfit = Misfit(cover.kind(), info.st_mode);
  if (cover.if_needed()) {
    if (misfit != nullptr) return false;
    ASSIGN_OR_RETURN(const bool covered, IsCovered(target, point->get(), info, cover));
    if (covered) return false;
  } else if (cover.has_id() && !snapshots_.contains(info.st_dev)) {
    RETURN_IF_ERROR(CheckId(info, cover.id()));
  }
  if (misfit != nullptr) return absl::FailedPreconditionError(misfit);
  ASSIGN_OR_RETURN(const UniqueFd tree, TreeFor(point->get(), S_ISDIR(info.st_mode), cover));
  RETURN_IF_ERROR(Attach(tree.get(), point->get()));
  return true;
}

// A worker or the host may move the target between the look and the mount, so it looks again.
absl::Status Coverer::Place(const std::string& target, const Step::Cover& cover) {
  for (int attempt = 0; attempt < kMaxAttempts; ++attempt) {
    const absl::StatusOr<bool> mounted = Try(target, cover);
    if (!cover.if_needed() || !(mounted.value_or(false) || absl::IsNotFound(mounted.status()))) {
      return mounted.status();
    }
    if (attempt + 1 == kMaxAttempts) RETURN_IF_ERROR(mounted.status());
  }
  return absl::UnavailableError("it keeps being replaced. Stop the program that does that.");
}

}  // namespace spawnd::sandbox
