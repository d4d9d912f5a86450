#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "helpers/git/risks/checker.h"
#include "helpers/git/view/hiding.h"
#include "helpers/git/view/private_copy.h"
#include "helpers/git/view/venvs.h"

namespace spawnd::git {

// The workspace as workers see it: the covers that the broker is to mount, and what is behind them.
class View {
 public:
  View(const Settings& settings, Watcher& watcher, const Checker& checker, const Notify& notify);

  void NoteChanges(const std::set<std::string>& paths) {
    hiding_.NoteChanges(paths);
    venvs_.NoteChanges(paths);
  }

  // Before a command in `cwd`. It is `quiet` if no worker is running.
  absl::Status Prepare(const std::string& cwd, bool quiet, bool commands_running);
  // While workers run. Unless `settled`, it leaves what can wait.
  absl::Status Update(bool settled, bool commands_running);
  // After a command.
  absl::Status Conclude(bool commands_running);
  bool waiting() const { return !waiting_.empty() || watcher_.hidden_moved(); }

  const std::vector<Cover>& covers() const { return covers_; }
  // It goes up when they change, and when one may have fallen off.
  uint64_t version() const { return version_; }
  // The directories of hooks that no worker can write.
  const std::set<std::string>& closed_directories() const { return closed_; }

 private:
  absl::Status ChooseCopies();
  absl::Status AddCopies(const std::string& path, const Findings& found);
  void FixDotGit(const WorkTree& tree);
  bool IsPersons(const std::string& git_directory) const;
  void AddCopy(const std::string& path, bool is_directory);
  absl::Status MergeCopies(bool settled, bool quiet);
  absl::Status DisguiseHidden();
  void LockWorktrees();
  absl::Status ListCovers();

  const Settings& settings_;
  Watcher& watcher_;
  const Checker& checker_;
  const Notify notify_;
  Hiding hiding_;
  Venvs venvs_;
  std::vector<WorkTree> work_trees_;

  std::map<std::string, PrivateCopy> copies_;  // By the watcher's name for each.
  std::set<std::string> waiting_;
  std::set<std::string> closed_;
  std::vector<Cover> fixed_;  // What ChooseCopies() found.
  std::vector<Cover> disguises_;
  std::vector<Cover> covers_;
  std::string covered_;  // `covers_` and the identities of their files, in short.
  uint64_t version_;
  uint64_t findings_seen_ = 0;
  uint64_t findings_locked_ = 0;
  uint64_t moves_seen_ = 0;
  uint64_t hiding_disguised_ = 0;
  uint64_t hiding_listed_ = 0;
  bool lists_changed_ = true;
};

}  // namespace spawnd::git
