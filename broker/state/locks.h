#pragma once

#include "absl/status/statusor.h"
#include "policy/plan/context.h"
#include "spawnd/unique_fd.h"

namespace spawnd::broker {

// The right to look at what is kept for a caller and then change it. Brokers take turns, and
// one that waits too long for its own is refused.
class Turn {
 public:
  static absl::StatusOr<Turn> Take(const policy::BrokerConfig& config, uid_t caller);
  Turn(Turn&&) = default;
  ~Turn();

  const std::string& directory() const { return directory_; }  // projects/UID/
  int fd() const { return file_.get(); }

  // False if any broker may have `name` in use. Else none can use it until this turn ends.
  bool Reserve(absl::string_view name) const;

 private:
  explicit Turn(std::string directory) : directory_(std::move(directory)) {}

  std::string directory_;
  UniqueFd file_;
};

// What one sandbox has in use. Each name is a lock on one byte of its caller's lock file, so every
// broker sees it, and a killed broker leaves none.
class InUse {
 public:
  InUse(const policy::BrokerConfig& config, uid_t caller);
  InUse(const InUse&) = delete;
  ~InUse();

  // If `timed`, it names a file in projects/UID/. That file's time is in the far future until its
  // last user ends, and is then that end, so a crash can only make it late.
  absl::Status Add(const std::string& name, bool timed = false);
  const std::map<std::string, bool>& names() const { return names_; }

 private:
  const std::string directory_;
  std::map<std::string, bool> names_;
};

// Creates an empty file, and the directories above it.
absl::Status Touch(const std::string& path);
// Adds to a count, which is a file's size, so it needs no room on a full disk. Needs a Turn.
absl::StatusOr<off_t> Count(const std::string& path, int change);
absl::Status Overwrite(const std::string& path, absl::string_view content);

// An absent directory is empty.
absl::StatusOr<policy::Strings> NamesIn(const std::string& directory);

// Makes a refusal of a failure in the state directory.
absl::Status AsRefusal(const absl::Status& status);

}  // namespace spawnd::broker
