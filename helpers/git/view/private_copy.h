#pragma once

#include <string>

#include "absl/status/status.h"
#include "helpers/git/watcher.h"
#include "helpers/git/workspace.h"

namespace spawnd::git {

// What a profile's workers have in place of a repository's settings, or of a directory of hooks.
struct PrivateCopy {
  std::string path;  // The host's.
  std::string name;  // In the view.
  bool is_directory = false;
};

struct MergeContext {
  const Settings& settings;
  Watcher& watcher;
  const Notify& notify;
  // The worker's changes have had time to be completed. They are looked at only then.
  bool settled;
  // No worker is running, so a lock or a broken file in the view is a leftover.
  bool quiet;
};

// Brings the host's changes to the copy, and a worker's harmless settings to the host. Where both
// changed something, the host wins. Aborted means to try again; `result` is for the watcher.
absl::Status Merge(const MergeContext& context, const PrivateCopy& copy, const std::string& result);

}  // namespace spawnd::git
