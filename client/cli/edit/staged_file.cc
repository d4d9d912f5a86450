#include "client/cli/edit/staged_file.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cstdio>

#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/adopt/draft.h"

namespace spawnd::cli {
namespace {

constexpr char kAccessList[] = "system.posix_acl_access";

// Only the access list must be copied: without it, the mode's group bits would mean more.
absl::Status CopyAttributes(const std::string& from, int to) {
  fremovexattr(to, kAccessList);  // One from the directory's default.
  std::string names(XATTR_LIST_MAX, '\0');
  names.resize(std::max<ssize_t>(listxattr(from.c_str(), names.data(), names.size()), 0));
  std::string value(XATTR_SIZE_MAX, '\0');
  const std::vector<std::string> all = absl::StrSplit(names, '\0', absl::SkipEmpty());
  for (const std::string& name : all) {
    const ssize_t size = getxattr(from.c_str(), name.c_str(), value.data(), value.size());
    if ((size < 0 || fsetxattr(to, name.c_str(), value.data(), size, 0) != 0) &&
        name == kAccessList) {
      return ErrnoError("cannot keep the access list of ", from);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<StagedFile> StagedFile::Replacing(const std::string& path, const std::string& text) {
  StagedFile file(RealPath(path), /*replaces=*/true);
  RETURN_IF_ERROR(file.Write(text, 0));
  return file;
}

absl::StatusOr<StagedFile> StagedFile::Creating(const std::string& path, const std::string& text,
                                                mode_t mode) {
  StagedFile file(path, /*replaces=*/false);
  RETURN_IF_ERROR(file.Write(text, mode));
  return file;
}

absl::Status StagedFile::Write(const std::string& text, mode_t mode) {
  struct stat old = {};
  if (replaces_) {
    RETURN_IF_ERROR(Check(stat(path_.c_str(), &old), "cannot examine ", path_));
    if (faccessat(AT_FDCWD, path_.c_str(), W_OK, AT_EACCESS) != 0) {
      return absl::PermissionDeniedError(
          absl::StrCat(ErrnoError("cannot change ", path_).message(),
                       old.st_uid == geteuid() ? ". Make it writable." : ". Ask its owner."));
    }
    if (old.st_nlink > 1) {
      return absl::FailedPreconditionError(absl::StrCat(
          path_, " has other hard links, which would keep the old text. Use symbolic links."));
    }
    mode = old.st_mode & 0777;
  }
  // No include pattern matches a name that starts with a dot.
  const std::string draft = JoinPath(Dirname(path_), ".spawnctl-" + RandomHex(8));
  const UniqueFd fd(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  RETURN_IF_ERROR(Check(fd.get(), "cannot write in ", Dirname(path_)));
  draft_ = draft;
  if (const absl::Status written = WriteAll(fd.get(), text); !written.ok()) {
    return absl::Status(written.code(), absl::StrCat(path_, ": ", written.message()));
  }
  if (replaces_) {
    // A file that root handed over often keeps root's group, which matters only if it has rights.
    const bool any_group = old.st_uid == geteuid() && (mode >> 3 & 7) == (mode & 7);
    const int owned = fchown(fd.get(), old.st_uid, old.st_gid);
    if (!any_group) RETURN_IF_ERROR(Check(owned, "cannot keep the owner and group of ", path_));
    RETURN_IF_ERROR(CopyAttributes(path_, fd.get()));
  }
  RETURN_IF_ERROR(Check(fchmod(fd.get(), mode), "cannot set the mode of ", path_));
  return Check(fsync(fd.get()), "cannot write ", path_);
}

absl::Status StagedFile::Commit() {
  // Unlike rename, link never takes another file's place.
  RETURN_IF_ERROR(
      Check((replaces_ ? rename : link)(draft_.c_str(), path_.c_str()), "cannot write ", path_));
  unlink(std::exchange(draft_, "").c_str());
  const UniqueFd directory(open(Dirname(path_).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (directory.valid()) fsync(directory.get());
  return absl::OkStatus();
}

StagedFile::~StagedFile() {
  if (!draft_.empty()) unlink(draft_.c_str());
}

}  // namespace spawnd::cli
