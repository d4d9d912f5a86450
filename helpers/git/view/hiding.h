#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "helpers/git/config/run_git.h"
#include "helpers/git/view/renames.h"
#include "helpers/git/watcher.h"
#include "helpers/git/workspace.h"

namespace spawnd::git {

// Decides which files workers do not see: those that `hide` names, and the person's env files.
class Hiding {
 public:
  Hiding(const Settings& settings, Watcher& watcher, Notify notify)
      : settings_(settings), watcher_(watcher), notify_(std::move(notify)) {}

  void NoteChanges(const std::set<std::string>& notable_paths);

  // Before a command in `cwd`. Env files are also hidden at the top of each of `work_trees`.
  absl::Status Decide(const std::string& cwd, const std::vector<WorkTree>& work_trees,
                      bool commands_running);
  // While workers run, for files that have appeared since.
  absl::Status Update(bool commands_running);

  // It can wait while workers run, because a cover moves with its file.
  absl::Status FollowRenames();

  // None lies below another.
  const std::set<std::string>& hidden() const { return hidden_; }
  // It goes up with each change of that.
  uint64_t version() const { return version_; }

 private:
  struct EnvFile {
    std::string key;  // Its directory's identity, and its name.
    std::string id;
    bool in_reach = false;
    bool was_hidden = false;
  };

  bool IsShown(const std::string& path) const;
  EnvFile Describe(const std::string& path) const;
  std::string MadePath(const EnvFile& file) const;
  bool IsWorkers(const std::string& path, const EnvFile& file, bool commands_running);
  std::set<std::string> TrackedAmong(const std::map<std::string, EnvFile>& files);
  absl::Status Hide(const std::string& path, const EnvFile& file);

  const Settings& settings_;
  Watcher& watcher_;
  const Notify notify_;
  Renames renames_{settings_, watcher_};
  std::vector<WorkTree> work_trees_;
  std::set<std::string> reach_;  // Directories whose env files are hidden.
  std::set<std::string> env_files_;
  std::set<std::string> named_;
  std::set<std::string> known_;  // The keys of the env files that were there before any command.
  std::set<std::string> hidden_ids_;
  std::set<std::string> hidden_;
  uint64_t version_ = 1;
};

// The innermost of `trees` that holds `path`, or null.
const WorkTree* WorkTreeOf(const std::vector<WorkTree>& trees, const std::string& path);

}  // namespace spawnd::git
