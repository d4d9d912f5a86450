#pragma once

#include <sys/types.h>

#include <cstdint>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "spawnd/unique_fd.h"

namespace spawnd::sandbox {

// Finds and creates paths in the root under construction. It never follows a link, and creates only
// where it has been allowed to. Paths are absolute and normalized; results are O_PATH descriptors.
class Targets {
 public:
  explicit Targets(int root) : root_(root) {}

  // Allows creating anywhere in this tmpfs, or through this one mount.
  absl::Status AllowFileSystem(int mount);
  absl::Status AllowMount(int mount);
  absl::StatusOr<bool> MayCreateIn(int directory) const;

  // The last step may be a link, which is then itself the result.
  absl::StatusOr<UniqueFd> Existing(const std::string& path) const;

  // These create what is missing, parents included.
  absl::StatusOr<UniqueFd> Directory(const std::string& path) const;
  absl::StatusOr<UniqueFd> NonDirectory(const std::string& path) const;
  absl::Status Symlink(const std::string& path, const std::string& to) const;

 private:
  absl::StatusOr<UniqueFd> ParentForCreating(const std::string& path) const;

  int root_;
  std::set<dev_t> file_systems_;
  std::set<uint64_t> mounts_;
};

// Atomically replaces whatever file or link is called `name` in `directory`.
absl::Status ReplaceFile(int directory, const std::string& name, const std::string& content,
                         mode_t mode);

}  // namespace spawnd::sandbox
