#pragma once

#include <algorithm>
#include <condition_variable>
#include <mutex>

#include "absl/base/thread_annotations.h"
#include "absl/time/time.h"

// The standard mutex with Abseil's annotations, which clang checks. A distribution's absl::Mutex
// is invisible to the thread sanitizer. docs/architecture.md gives the order of locks.
namespace spawnd {

class ABSL_LOCKABLE Mutex {
 private:
  friend class MutexLock;
  friend class CondVar;
  std::mutex mutex_;
};

class ABSL_SCOPED_LOCKABLE MutexLock {
 public:
  explicit MutexLock(Mutex& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex) : lock_(mutex.mutex_) {}
  ~MutexLock() ABSL_UNLOCK_FUNCTION() {}

  void Unlock() ABSL_UNLOCK_FUNCTION() { lock_.unlock(); }
  void Lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() { lock_.lock(); }

 private:
  std::unique_lock<std::mutex> lock_;
};

class CondVar {
 public:
  // Releases `mutex` until a signal, for `limit` at most. It may return early, so call it in a
  // loop.
  void Wait(Mutex& mutex, absl::Duration limit = absl::InfiniteDuration())
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    std::unique_lock lock(mutex.mutex_, std::adopt_lock);
    signal_.wait_for(lock, absl::ToChronoMicroseconds(std::min(limit, absl::Hours(1))));
    lock.release();
  }

  void Signal() { signal_.notify_one(); }
  void SignalAll() { signal_.notify_all(); }

 private:
  std::condition_variable signal_;
};

}  // namespace spawnd
