#pragma once

#include <linux/mount.h>
#include <sys/stat.h>

#include <cstdint>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "spawnd/unique_fd.h"

// The kernel's mount API. It works on descriptors, so nothing here looks a path up twice. A "tree"
// is a mount with all those below it, and starts out attached nowhere.
namespace spawnd::sandbox {

inline constexpr uint64_t kInert = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV;
inline constexpr uint64_t kReadOnly = MOUNT_ATTR_RDONLY;

absl::StatusOr<struct stat> Stat(int fd);

// This process's, for the broker to have a mounter join.
absl::StatusOr<UniqueFd> OpenMountNamespace();

// Stops mounts from travelling between this namespace and the host's, in either direction.
absl::Status MakeMountsPrivate();

absl::StatusOr<UniqueFd> NewFileSystem(const char* type,
                                       const std::map<std::string, std::string>& options,
                                       uint64_t attributes);
// With `bytes`, it holds that much, and one file for each 4 KiB.
absl::StatusOr<UniqueFd> NewTmpfs(mode_t mode, uint64_t bytes = 0);
// For this process's pid namespace. The host's /proc must still be mounted.
absl::StatusOr<UniqueFd> NewProc();

// A copy of the tree at `fd`. `attributes` are added to every mount in it, and none is taken away.
absl::StatusOr<UniqueFd> CloneTree(int fd, uint64_t attributes);

// Shows the owners of files in `tree` through a user namespace's id maps, and makes it private.
absl::Status MapOwners(int tree, int user_namespace);

// With `name`, the target is that entry of the directory. A link is not followed.
absl::Status Attach(int tree, int target, const char* name = "");

// Follows links, so it is only for paths that the kernel made. The source's restrictions carry
// over.
absl::Status BindByPath(const std::string& source, const std::string& target);

// Makes the file system of `mount` read-only, wherever parts of it have been mounted.
absl::Status Seal(int mount);

// Makes the attached `root` this process's root and directory, and detaches the old one.
absl::Status PivotInto(int root);

}  // namespace spawnd::sandbox
