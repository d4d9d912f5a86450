#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "helpers/git/messages/git.pb.h"
#include "spawnd/unique_fd.h"

namespace spawnd::git {

// Lets the next helper finish the check, if this one is killed while a worker runs. The file is a
// digit that says whether any is running, nine for a size, and a Journal. Its helper locks it.
class JournalFile {
 public:
  explicit JournalFile(const Settings& settings);

  // Takes over from the dead helpers of this workspace. Returns whether one had a worker running;
  // `journal` then has only what all such had accepted.
  absl::StatusOr<bool> Inherit(Journal& journal);

  absl::Status Write(const Journal& journal, bool running);
  // After a Write(). It costs one system call.
  absl::Status SetRunning(bool running);

 private:
  absl::Status Create();
  const std::string directory_;
  const std::string prefix_;
  std::string path_;
  UniqueFd file_;
  bool running_ = false;
};

}  // namespace spawnd::git
