#include "client/cli/audit/places.h"

#include <unistd.h>

#include "absl/strings/str_join.h"
#include "base/paths.h"
#include "base/places.h"
#include "base/status.h"

namespace spawnd::cli {

absl::StatusOr<std::vector<std::string>> AuditDirectories(const Arguments& arguments) {
  if (!arguments.audit.directories.empty()) return arguments.audit.directories;
  std::vector<std::string> states = {arguments.global.state_dir};
  if (states[0].empty()) {
    states = {arguments.review.system ? "" : UserPlaces().state_dir, SystemPlaces().state_dir};
    std::erase(states, "");
  }
  for (const std::string& state : states) {
    const std::string directory = JoinPath(state, "audit");
    if (access(directory.c_str(), R_OK | X_OK) == 0) return std::vector{directory};
    if (errno == ENOENT) continue;
    return absl::PermissionDeniedError(
        absl::StrCat(ErrnoError("cannot read ", directory).message(),
                     ". Run this as the broker's user, or see `spawnctl audit readers --help`."));
  }
  return absl::NotFoundError(absl::StrCat("there is no audit log in ",
                                          absl::StrJoin(states, " or "),
                                          ". Name its directory, or give --state-dir."));
}

}  // namespace spawnd::cli
