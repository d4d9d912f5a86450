#pragma once

#include <map>
#include <set>
#include <string>

#include "absl/time/time.h"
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
  // With one. Aborted means to try again.
  enum class When {
    kAtOnce,   // It leaves what can wait, and returns soon even if there is more.
    kSettled,  // It returns soon.
    kAtEnd,
  };
  absl::Status Enforce(When when);
  // Whether there is more to do at once.
  bool behind() const { return !backlog_.empty(); }
  // An error if workers are causing more than it can keep up with.
  absl::Status CheckPace() const;
  // The last worker has ended.
  absl::Status Finish();
  bool waiting() const { return !waiting_.empty(); }

  // No worker can write in these directories, so what changes there is the person's. That lasts
  // until one is moved: a sandbox that is built then may lack its cover.
  void Trust(const std::set<std::string>& directories);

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
  absl::Status Judge(const std::string& result, When when);

  const Settings& settings_;
  Watcher& watcher_;
  const Notify notify_;
  bool accepting_ = true;
  const ExamineContext context_;
  Aside aside_;
  std::map<std::string, Findings> findings_;
  std::set<std::string> accepted_;
  std::set<std::string> trusted_paths_;
  std::set<std::string> trusted_;  // Their identities.
  std::set<std::string> waiting_;
  std::set<std::string> awaiting_index_;
  std::vector<std::string> backlog_;
  absl::Time backlog_time_;
  std::set<std::string> reported_;  // Project code, until Finish().
  std::set<std::string> deep_;      // The person's.
  uint64_t findings_version_ = 1;
  uint64_t accepted_version_ = 1;
  uint64_t findings_accepted_ = 0;
};

}  // namespace spawnd::git
