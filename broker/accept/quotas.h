#pragma once

#include <sys/types.h>

#include <algorithm>
#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>

// What keeps one caller from taking everything. Both are safe to share between threads.
namespace spawnd::broker {

// Lets a few of one caller's spawns build their sandboxes at a time. The rest wait here, not ahead
// of other callers at the launcher or on the processors.
class Turnstile {
 public:
  // Named for std::lock_guard.
  void lock() {
    std::unique_lock guard(mutex_);
    freed_.wait(guard, [this] { return free_ > 0; });
    --free_;
  }

  void unlock() {
    const std::lock_guard guard(mutex_);
    ++free_;
    freed_.notify_one();
  }

 private:
  std::mutex mutex_;
  std::condition_variable freed_;
  unsigned free_ = 2 * std::max(2U, std::thread::hardware_concurrency());
};

// A count for each uid.
class Tally {
 public:
  // Returns the new count.
  ssize_t Add(uid_t uid, ssize_t change) {
    const std::lock_guard guard(mutex_);
    const ssize_t count = counts_[uid] += change;
    if (count == 0) counts_.erase(uid);
    return count;
  }

 private:
  std::mutex mutex_;
  std::map<uid_t, ssize_t> counts_;
};

}  // namespace spawnd::broker
