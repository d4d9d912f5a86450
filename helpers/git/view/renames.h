#pragma once

#include <array>
#include <map>
#include <set>
#include <string>

#include "helpers/git/watcher.h"

namespace spawnd::git {

// Keeps a hidden file hidden under a new name. The host can rename one, as an editor does for a
// backup, and so can a worker with @nested.
class Renames {
 public:
  Renames(const Settings& settings, Watcher& watcher);

  // `by_policy` is false for an env file, which is hidden from every profile.
  void Track(const std::string& path, bool by_policy);
  // Looks for the tracked files that have left their paths. It may read every directory.
  // Returns whether any had.
  absl::StatusOr<bool> Follow();
  // The new names, from this helper and others. `result` is for the watcher.
  std::map<std::string, bool> Load(const std::string& result);

 private:
  struct File {
    std::string id;
    bool by_policy;
  };

  const Settings& settings_;
  Watcher& watcher_;
  // In the store, for each project and by `by_policy`. Each holds paths and their files' ids.
  std::map<std::string, std::array<std::string, 2>> lists_;
  std::multimap<std::string, File> tracked_;
};

}  // namespace spawnd::git
