#pragma once

#include <map>
#include <set>
#include <string>

#include "helpers/git/risks/aside.h"
#include "helpers/git/risks/examine.h"

namespace spawnd::git {

// Keeps the findings for each repository up to date. While no worker runs, every risk is the
// person's. While one does, inotify cannot say who wrote, so each new one is set aside.
class Checker {
 public:
  Checker(const Settings& settings, const Journal& globals, Watcher& watcher, const Notify& notify);

  void NoteChanges(const std::set<std::string>& notable_paths);

  // With no worker running.
  absl::Status Accept();
  // With one. Unless `settled`, it leaves what can wait. Aborted means to try again.
  absl::Status Enforce(bool settled);
  // The last worker has ended.
  absl::Status Finish();
  bool waiting() const { return !waiting_.empty(); }

  // No worker can write in these until Finish(), so what changes there is the person's.
  void Trust(std::set<std::string> directory_ids) { trusted_ = std::move(directory_ids); }

  const std::set<std::string>& accepted() const { return accepted_; }
  void Inherit(const Journal& journal);
  // By a letter for the kind of place, and its path.
  const std::map<std::string, Findings>& findings() const { return findings_; }
  // These go up with each change of findings(), and of accepted().
  uint64_t findings_version() const { return findings_version_; }
  uint64_t accepted_version() const { return accepted_version_; }

  static constexpr char kGitDirectory = 'G';
  static constexpr char kWorkTree = 'W';

 private:
  std::vector<std::string> StaleResults() const;
  const Findings& Examine(const std::string& result);
  bool IsAccepted(const std::string& key) const;
  absl::Status Judge(const std::string& result, bool settled);

  const Settings& settings_;
  Watcher& watcher_;
  const Notify notify_;
  const ExamineContext context_;
  Aside aside_;
  std::map<std::string, Findings> findings_;
  std::set<std::string> accepted_;
  std::set<std::string> trusted_;
  std::set<std::string> waiting_;
  std::set<std::string> reported_;  // Project code, until Finish().
  std::set<std::string> deep_;      // The person's.
  bool accepting_ = true;
  uint64_t findings_version_ = 1;
  uint64_t accepted_version_ = 1;
  uint64_t findings_accepted_ = 0;
};

}  // namespace spawnd::git
