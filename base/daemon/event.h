#pragma once

#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <atomic>
#include <span>

#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "base/status.h"
#include "spawnd/unique_fd.h"

// Waiting on descriptors and time.
namespace spawnd {

// A clock that never steps. Its times mean something only beside each other.
inline absl::Time MonotonicNow() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return absl::TimeFromTimespec(now);
}

// Waits for one of `fds`, or until `deadline` by MonotonicNow(). Negative descriptors are ignored.
inline absl::Status PollUntil(std::span<pollfd> fds, absl::Time deadline) {
  const timespec left = absl::ToTimespec(
      std::clamp(deadline - MonotonicNow(), absl::ZeroDuration(), absl::Hours(24)));
  return Check(TEMP_FAILURE_RETRY(ppoll(fds.data(), fds.size(), &left, nullptr)), "cannot wait");
}

// A flag that is raised once, from any thread, and that poll() can wait for.
class Event {
 public:
  // Negative if the process had no descriptor to spare.
  int fd() const { return fd_.get(); }
  bool raised() const { return raised_; }

  void Raise() {
    raised_ = true;
    eventfd_write(fd_.get(), 1);
  }

 private:
  const UniqueFd fd_{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
  std::atomic<bool> raised_ = false;
};

}  // namespace spawnd
