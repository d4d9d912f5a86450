#include "sandbox/init/worker/mounts.h"

#include <fcntl.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>

#include "base/status.h"

namespace spawnd::sandbox {
namespace {

// MNT_DETACH. In some C libraries <sys/mount.h> clashes with <linux/mount.h>.
constexpr int kDetach = 2;

long SetAttributes(int fd, unsigned flags, mount_attr attributes) {
  return syscall(SYS_mount_setattr, fd, "", AT_EMPTY_PATH | flags, &attributes, sizeof(attributes));
}

long Configure(int context, fsconfig_command command, const char* key = nullptr,
               const char* value = nullptr) {
  return syscall(SYS_fsconfig, context, command, key, value, 0);
}

}  // namespace

absl::StatusOr<struct stat> Stat(int fd) {
  struct stat info = {};
  RETURN_IF_ERROR(Check(fstat(fd, &info), "cannot examine a file"));
  return info;
}

absl::StatusOr<UniqueFd> OpenMountNamespace() {
  UniqueFd fd(open("/proc/self/ns/mnt", O_RDONLY | O_CLOEXEC));
  RETURN_IF_ERROR(Check(fd.get(), "cannot open the sandbox's mount namespace"));
  return fd;
}

absl::Status MakeMountsPrivate() {
  return Check(syscall(SYS_mount, nullptr, "/", nullptr, long{MS_REC | MS_PRIVATE}, nullptr),
               "cannot make the sandbox's mounts private");
}

absl::StatusOr<UniqueFd> NewFileSystem(const char* type,
                                       const std::map<std::string, std::string>& options,
                                       uint64_t attributes) {
  const UniqueFd context(syscall(SYS_fsopen, type, FSOPEN_CLOEXEC));
  RETURN_IF_ERROR(Check(context.get(), "cannot create a ", type));
  RETURN_IF_ERROR(
      Check(Configure(context.get(), FSCONFIG_SET_STRING, "source", type), "cannot name a ", type));
  for (const auto& [key, value] : options) {
    RETURN_IF_ERROR(Check(Configure(context.get(), FSCONFIG_SET_STRING, key.c_str(), value.c_str()),
                          "cannot set the ", key, " of a ", type));
  }
  RETURN_IF_ERROR(Check(Configure(context.get(), FSCONFIG_CMD_CREATE), "cannot create a ", type));
  UniqueFd mount(syscall(SYS_fsmount, context.get(), FSMOUNT_CLOEXEC, attributes));
  RETURN_IF_ERROR(Check(mount.get(), "cannot mount a ", type));
  return mount;
}

absl::StatusOr<UniqueFd> NewTmpfs(mode_t mode, uint64_t bytes) {
  std::string octal;
  for (int shift = 9; shift >= 0; shift -= 3) absl::StrAppend(&octal, (mode >> shift) & 7);
  std::map<std::string, std::string> options = {{"mode", octal}};
  if (bytes != 0) {
    options.insert({{"size", absl::StrCat(bytes)}, {"nr_inodes", absl::StrCat(bytes / 4096)}});
  }
  return NewFileSystem("tmpfs", options, kInert);
}

// In a user namespace, the kernel allows only a /proc that shows no more than the host's and that
// treats access times alike.
absl::StatusOr<UniqueFd> NewProc() {
  struct statvfs host = {};
  RETURN_IF_ERROR(Check(statvfs("/proc", &host), "cannot examine /proc"));
  uint64_t attributes = kInert | MOUNT_ATTR_NOEXEC;
  if ((host.f_flag & ST_NODIRATIME) != 0) attributes |= MOUNT_ATTR_NODIRATIME;
  if ((host.f_flag & ST_RELATIME) == 0) {
    attributes |= (host.f_flag & ST_NOATIME) != 0 ? MOUNT_ATTR_NOATIME : MOUNT_ATTR_STRICTATIME;
  }
  if (access("/proc/version", F_OK) == 0) return NewFileSystem("proc", {}, attributes);
  if (errno != ENOENT) return ErrnoError("cannot examine /proc");
  return NewFileSystem("proc", {{"subset", "pid"}}, attributes);
}

absl::StatusOr<UniqueFd> CloneTree(int fd, uint64_t attributes) {
  UniqueFd tree(syscall(SYS_open_tree, fd, "",
                        OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH | AT_RECURSIVE));
  RETURN_IF_ERROR(Check(tree.get(), "cannot copy a mount"));
  RETURN_IF_ERROR(Check(SetAttributes(tree.get(), AT_RECURSIVE, {.attr_set = attributes}),
                        "cannot restrict a mount"));
  return tree;
}

absl::Status MapOwners(int tree, int user_namespace) {
  // A copy of a shared mount is its peer: what a sandbox mounted on it would appear on the host.
  return Check(SetAttributes(tree, AT_RECURSIVE,
                             {.attr_set = MOUNT_ATTR_IDMAP,
                              .propagation = MS_PRIVATE,
                              .userns_fd = static_cast<uint64_t>(user_namespace)}),
               "cannot map a mount's owners");
}

absl::Status Attach(int tree, int target, const char* name) {
  return Check(syscall(SYS_move_mount, tree, "", target, name,
                       MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH),
               "cannot attach a mount");
}

absl::Status BindByPath(const std::string& source, const std::string& target) {
  return Check(syscall(SYS_mount, source.c_str(), target.c_str(), nullptr, long{MS_BIND}, nullptr),
               "cannot mount ", source);
}

absl::Status Seal(int mount) {
  constexpr char kFailure[] = "cannot make a tmpfs read-only";
  const UniqueFd context(syscall(SYS_fspick, mount, "", FSPICK_CLOEXEC | FSPICK_EMPTY_PATH));
  RETURN_IF_ERROR(Check(context.get(), kFailure));
  RETURN_IF_ERROR(Check(Configure(context.get(), FSCONFIG_SET_FLAG, "ro"), kFailure));
  RETURN_IF_ERROR(Check(Configure(context.get(), FSCONFIG_CMD_RECONFIGURE), kFailure));
  return Check(SetAttributes(mount, 0, {.attr_set = kReadOnly}), kFailure);
}

absl::Status PivotInto(int root) {
  RETURN_IF_ERROR(Check(fchdir(root), "cannot enter the new root"));
  // This leaves the old root stacked on the new one, where "." names it for unmounting.
  RETURN_IF_ERROR(Check(syscall(SYS_pivot_root, ".", "."),
                        "cannot switch to the new root (spawnd cannot run from an initramfs)"));
  return Check(syscall(SYS_umount2, ".", kDetach), "cannot detach the old root");
}

}  // namespace spawnd::sandbox
