#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "spawnd/unique_fd.h"

// Two ways to show uid 0 a directory as any user sees it. Neither relies on covering private files,
// because a cover falls off when the host replaces the file.
namespace spawnd::sandbox {

// A live, read-only tree in which no file belongs to the worker or its groups. It takes real root,
// and a file system with idmapped mounts.
class OwnerlessViews {
 public:
  absl::StatusOr<UniqueFd> Make(const std::string& source);

 private:
  UniqueFd user_namespace_;
};

// A new tmpfs, for the caller to seal, with a snapshot of the directory `source`. What not everyone
// may read is there, but empty and closed.
absl::StatusOr<UniqueFd> CopyPublicPart(int source);

}  // namespace spawnd::sandbox
