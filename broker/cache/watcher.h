#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "absl/time/time.h"
#include "base/daemon/mutex.h"
#include "policy/plan/paths/host.h"
#include "spawnd/unique_fd.h"

namespace spawnd::broker {

// Says whether anything that planning looked at may have changed since. The kernel queues an
// inotify event before the call that caused it returns, so a change made before a request is always
// seen by it. Safe to share between threads.
class Watcher {
 public:
  // The machine, for one piece of planning. It watches what it is asked about.
  class View final : public policy::Host {
   public:
    // With `one_user`, all who ask have the same rights, so an answer can serve the next.
    explicit View(Watcher& watcher, bool one_user = false);

    // Grows at each change. What was learnt at one epoch is true while that lasts, if complete().
    uint64_t epoch() const { return epoch_; }
    // Whether all that it was asked about was being watched before it was made.
    bool complete() const { return complete_; }

    // An error if a look failed for want of descriptors or memory. Planning takes much that it
    // cannot see for absent, so what it made from this view must not be used.
    absl::Status CheckSawAll() const;

    // As of the same moment, for another piece of planning.
    View Another() const { return *this; }

    policy::Resolved Resolve(const std::string& path) const override;
    absl::StatusOr<std::string> Read(const std::string& path, size_t limit) const override;
    absl::StatusOr<std::vector<std::string>> List(const std::string& path) const override;
    bool MayBrowse(const std::string& path) const override;
    absl::StatusOr<policy::Listing> ListPrivate(const std::string& path) const override;

   private:
    policy::Resolved LookUp(const std::string& path) const;
    void Note(const std::string& path, bool content, const absl::Status& outcome = {}) const;

    Watcher& watcher_;
    bool one_user_;
    uint64_t epoch_ = 0;
    uint64_t additions_ = 0;
    mutable bool complete_ = true;
    mutable int shortage_ = 0;  // An errno.
  };

 private:
  // Its directory is watched for the name. Each number says which addition made that so, or is 0.
  struct Entry {
    uint64_t named = 0;
    uint64_t watched = 0;                            // The file or directory itself.
    uint64_t read = 0;                               // All that is in it counts.
    std::shared_ptr<const policy::Listing> listing;  // Made while that was so.
  };

  void Restart() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void TakeEvents() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Forget(const std::string& path) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Watches `path`, and with `content` what is in it. Returns the number of the latest addition
  // that
  // this depends on, or UINT64_MAX if it cannot be watched.
  uint64_t Watch(const std::string& path, bool content) ABSL_LOCKS_EXCLUDED(mutex_);
  void Remember(int watch, const std::string& path) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // Never held over a call that takes a path, which a slow file system could make wait.
  Mutex mutex_;
  UniqueFd events_ ABSL_GUARDED_BY(mutex_);
  UniqueFd mounts_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, Entry> entries_ ABSL_GUARDED_BY(mutex_);
  std::multimap<int, std::string> paths_ ABSL_GUARDED_BY(mutex_);  // By watch.
  // Look-ups that were complete at `answers_epoch_`.
  std::map<std::string, policy::Resolved> answers_ ABSL_GUARDED_BY(mutex_);
  uint64_t answers_epoch_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t epoch_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t additions_ ABSL_GUARDED_BY(mutex_) = 0;
  unsigned views_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Time next_restart_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
};

}  // namespace spawnd::broker
