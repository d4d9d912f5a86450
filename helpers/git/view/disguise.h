#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "helpers/git/config/run_git.h"
#include "helpers/git/watcher.h"
#include "helpers/git/workspace.h"

namespace spawnd::git {

struct DisguiseContext {
  const Settings& settings;
  Watcher& watcher;
  const Notify& notify;
  std::string result;  // For the watcher.
};

// A hidden file looks empty, and a worker's `git add` must not record that. This makes the worker's
// git ignore those that are untracked, and take the others from the index. It adds to `covers`.
// `hidden` lie in `tree`.
absl::Status Disguise(const DisguiseContext& context, const WorkTree& tree,
                      const std::vector<std::string>& hidden, std::vector<Cover>& covers);

Cover MakeCover(Cover::Kind kind, const std::string& path, const std::string& from = "");

}  // namespace spawnd::git
