#pragma once

#include <sys/inotify.h>

#include <functional>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "helpers/git/messages/git.pb.h"
#include "spawnd/unique_fd.h"

namespace spawnd::git {

// Knows the notable files in the trees, and which results are out of date, so that a quiet
// workspace costs one read of inotify. Where it has no watch, Poll() looks again.
class Watcher {
 public:
  using IsNotable = std::function<bool(const std::string& path, mode_t type)>;

  Watcher(const Settings& settings, IsNotable is_notable);

  int fd() const { return inotify_.get(); }
  // Whether Poll() has anything to do.
  bool polls() const { return !unwatched_.empty() || !blind_.empty() || !unread_.empty(); }

  // Takes in what has happened. The first call walks the trees.
  absl::Status Drain();
  absl::Status Poll();

  // With their types.
  const std::map<std::string, mode_t>& notable() const { return notable_; }
  // Those that have come, gone or been replaced since the last call.
  std::set<std::string> TakeNotableChanges() { return std::exchange(notable_changes_, {}); }
  // Directories whose paths are too long to look into.
  const std::set<std::string>& too_deep() const { return too_deep_; }

  // `result` goes stale when `path` or a directory above it is made, removed or replaced. Call
  // these before looking.
  void NeedName(const std::string& result, const std::string& path);
  // And when the file is written, by any of its names.
  void NeedContent(const std::string& result, const std::string& path);
  // And when a name in the directory changes.
  void NeedListing(const std::string& result, const std::string& path);
  // And when a link comes or goes anywhere below it.
  void NeedLinks(const std::string& result, const std::string& path);

  bool IsStale(const std::string& result) const { return stale_.contains(result); }
  const std::set<std::string>& stale() const { return stale_; }
  void MakeStale(const std::string& result) { stale_.insert(result); }
  // Forgets what `result` needed, and that it is stale.
  void Reset(const std::string& result);

  // Counts the renames of `path` and of the directories above it, from now on.
  void CountMoves(const std::string& path) { counted_.insert(path); }
  uint64_t moves() const { return moves_; }

  // Notes whether a hidden file is opened between its replacement and the next Covered().
  void WatchOpens(const std::string& path);
  void Covered();
  // Whether one may have been renamed since the last call.
  bool hidden_moved() const { return hidden_moved_; }
  bool TakeHiddenMoved() { return std::exchange(hidden_moved_, false); }
  std::set<std::string> TakeOpened() { return std::exchange(opened_, {}); }

 private:
  struct Directory {
    int watch = -1;
    ino_t inode = 0;
    std::string stamp;  // If it has no watch: as it was when it was read.
  };

  bool IsWalked(const std::string& path) const;
  int AddWatch(int directory, const std::string& name, uint32_t events);
  bool WatchDirectory(const std::string& path, uint32_t events = 0);
  void Handle(const inotify_event& event);
  void HandleUse(const std::string& path, uint32_t mask);
  absl::Status ReadAgain();
  absl::Status Walk(const std::string& top);
  void Note(const std::string& path, mode_t type);
  void Forget(const std::string& path);
  void Changed(const std::string& key);
  void ChangedWithin(const std::string& path);
  void LinkChanged(const std::string& path);
  void Need(const std::string& result, const std::string& key);

  const Settings& settings_;
  const IsNotable is_notable_;
  const UniqueFd inotify_;
  std::map<std::string, Directory> directories_;
  std::map<int, std::string> directory_of_;
  std::map<int, std::set<std::string>> files_of_;
  std::set<std::string> unwatched_;
  std::set<std::string> unread_;  // Names that have changed.
  std::set<std::string> too_deep_;
  std::map<std::string, mode_t> notable_;
  std::set<std::string> notable_changes_;

  // Keys are in lower case, for file systems that ignore it.
  std::map<std::string, std::set<std::string>> needed_by_;
  std::map<std::string, std::vector<std::string>> needs_;
  std::set<std::string> stale_;
  std::set<std::string> blind_;  // Results that need something with no watch.

  std::set<std::string> counted_;
  uint64_t moves_ = 0;
  std::set<std::string> hidden_;
  std::map<std::string, int> bare_;  // With the number of opens, less the writer's own.
  bool hidden_moved_ = false;
  // Before Linux 6.10, the look that a mount takes at its target shows as an open.
  bool looks_show_ = false;
  std::set<std::string> opened_;
};

// The entries of a map or set whose paths lie below `directory`.
template <typename Sorted>
auto Below(Sorted& sorted, const std::string& directory) {
  // Clang 14 cannot compile GCC's std::ranges::subrange.
  struct Range {
    decltype(sorted.begin()) first, last;
    auto begin() const { return first; }
    auto end() const { return last; }
    bool empty() const { return first == last; }
  };
  // "0" follows "/".
  return Range{sorted.lower_bound(directory + "/"), sorted.lower_bound(directory + "0")};
}

}  // namespace spawnd::git
