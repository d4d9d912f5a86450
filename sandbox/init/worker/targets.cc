#include "sandbox/init/worker/targets.h"

#include <fcntl.h>
#include <sys/statvfs.h>

#include <cstdio>

#include "base/files.h"
#include "base/paths.h"
#include "base/status.h"
#include "base/text.h"
#include "sandbox/init/worker/mounts.h"

namespace spawnd::sandbox {
namespace {

absl::StatusOr<uint64_t> MountId(int fd) {
  struct statx info = {};
  RETURN_IF_ERROR(Check(statx(fd, "", AT_EMPTY_PATH, STATX_MNT_ID, &info), "cannot find a mount"));
  if ((info.stx_mask & STATX_MNT_ID) == 0) return absl::UnimplementedError("no mount ids");
  return uint64_t{info.stx_mnt_id};
}

absl::StatusOr<UniqueFd> OpenBelow(int root, const std::string& path, int flags) {
  if (!path.starts_with('/') || path != NormalizePath(path) ||
      path.find('\0') != std::string::npos) {
    return absl::InvalidArgumentError("the path is not absolute and normalized");
  }
  absl::StatusOr<UniqueFd> fd = OpenNoLinks(root, "." + path, O_PATH | flags);
  if (!absl::IsFailedPrecondition(fd.status())) return fd;
  return absl::FailedPreconditionError(absl::StrCat(
      fd.status().message(), ". Remove the link or file that is in the way, or use another path."));
}

// Other sandboxes may be creating the same thing in a managed directory.
absl::Status Created(int result, const std::string& path) {
  return result < 0 && errno != EEXIST ? ErrnoError("cannot create ", path) : absl::OkStatus();
}

bool FileIs(int directory, const std::string& name, const std::string& content, mode_t mode) {
  const absl::StatusOr<UniqueFd> file = OpenNoLinks(directory, name, O_RDONLY | O_NONBLOCK);
  if (!file.ok()) return false;
  const absl::StatusOr<struct stat> info = Stat(file->get());
  if (!info.ok() || info->st_mode != (S_IFREG | mode) || info->st_nlink != 1) return false;
  const absl::StatusOr<std::string> found = ReadAll(file->get(), content.size());
  return found.ok() && *found == content;
}

}  // namespace

absl::Status Targets::AllowFileSystem(int mount) {
  ASSIGN_OR_RETURN(const struct stat info, Stat(mount));
  file_systems_.insert(info.st_dev);
  return absl::OkStatus();
}

absl::Status Targets::AllowMount(int mount) {
  ASSIGN_OR_RETURN(const uint64_t id, MountId(mount));
  mounts_.insert(id);
  return absl::OkStatus();
}

absl::StatusOr<bool> Targets::MayCreateIn(int directory) const {
  struct statvfs mount = {};
  RETURN_IF_ERROR(Check(fstatvfs(directory, &mount), "cannot examine a mount"));
  if ((mount.f_flag & ST_RDONLY) != 0) return false;
  ASSIGN_OR_RETURN(const struct stat info, Stat(directory));
  if (file_systems_.contains(info.st_dev)) return true;
  ASSIGN_OR_RETURN(const uint64_t id, MountId(directory));
  return mounts_.contains(id);
}

absl::StatusOr<UniqueFd> Targets::Existing(const std::string& path) const {
  return OpenBelow(root_, path, O_NOFOLLOW);
}

absl::StatusOr<UniqueFd> Targets::ParentForCreating(const std::string& path) const {
  ASSIGN_OR_RETURN(UniqueFd parent, Directory(Dirname(path)));
  ASSIGN_OR_RETURN(const bool allowed, MayCreateIn(parent.get()));
  if (allowed) return parent;
  return absl::FailedPreconditionError(
      absl::StrCat(path,
                   " does not exist, and spawnd creates nothing in the host's directories. "
                   "Create it on the host, or use another path."));
}

absl::StatusOr<UniqueFd> Targets::Directory(const std::string& path) const {
  absl::StatusOr<UniqueFd> found = OpenBelow(root_, path, O_DIRECTORY);
  if (!absl::IsNotFound(found.status()) || path == "/") return found;
  ASSIGN_OR_RETURN(const UniqueFd parent, ParentForCreating(path));
  RETURN_IF_ERROR(Created(mkdirat(parent.get(), Basename(path).c_str(), 0755), path));
  return OpenBelow(root_, path, O_DIRECTORY);
}

absl::StatusOr<UniqueFd> Targets::NonDirectory(const std::string& path) const {
  absl::StatusOr<UniqueFd> found = OpenBelow(root_, path, 0);
  if (!absl::IsNotFound(found.status())) return found;
  ASSIGN_OR_RETURN(const UniqueFd parent, ParentForCreating(path));
  RETURN_IF_ERROR(Created(mknodat(parent.get(), Basename(path).c_str(), S_IFREG | 0644, 0), path));
  return OpenBelow(root_, path, 0);
}

absl::Status Targets::Symlink(const std::string& path, const std::string& to) const {
  absl::StatusOr<UniqueFd> found = Existing(path);
  if (absl::IsNotFound(found.status())) {
    ASSIGN_OR_RETURN(const UniqueFd parent, ParentForCreating(path));
    const int result = symlinkat(to.c_str(), parent.get(), Basename(path).c_str());
    if (result == 0) return absl::OkStatus();
    RETURN_IF_ERROR(Created(result, path));
    found = Existing(path);
  }
  RETURN_IF_ERROR(found.status());
  ASSIGN_OR_RETURN(const struct stat info, Stat(found->get()));
  if (S_ISLNK(info.st_mode)) {
    ASSIGN_OR_RETURN(const std::string actual, ReadLink(found->get(), ""));
    if (actual == to) return absl::OkStatus();
  }
  return absl::AlreadyExistsError("something else has that name. Remove it.");
}

absl::Status ReplaceFile(int directory, const std::string& name, const std::string& content,
                         mode_t mode) {
  // The usual case in a profile's home. Renaming over a file would make ext4 write to the disk.
  if (FileIs(directory, name, content, mode)) return absl::OkStatus();
  const std::string temporary = ".spawnd-" + RandomHex(8);
  ASSIGN_OR_RETURN(const UniqueFd file,
                   OpenNoLinks(directory, temporary, O_WRONLY | O_CREAT | O_EXCL, mode));
  absl::Status status = WriteAll(file.get(), content);
  if (status.ok()) {
    status = Check(renameat(directory, temporary.c_str(), directory, name.c_str()),
                   "cannot replace what has that name (remove it)");
  }
  if (!status.ok()) unlinkat(directory, temporary.c_str(), 0);
  return status;
}

}  // namespace spawnd::sandbox
