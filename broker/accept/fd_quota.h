#pragma once

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "base/daemon/mutex.h"
#include "base/ipc/frame.h"
#include "policy/plan/context.h"

namespace spawnd::broker {

// Descriptors that have been promised or sent to callers and not yet received. The kernel charges
// them to the sender, and past its limit on open files the broker could send none to anybody. Safe
// to share between threads.
class InFlightFdQuota {
 public:
  // Room for one frame on one channel. Destroying it unused gives the room back.
  class Reservation {
   public:
    Reservation(InFlightFdQuota& quota, uid_t uid, SharedFd channel, size_t count)
        : quota_(quota), uid_(uid), channel_(std::move(channel)), count_(count) {}
    Reservation(const Reservation&) = delete;
    ~Reservation();

    // Once. It does not wait.
    absl::Status Send(const std::string& frame, const std::vector<int>& fds);

   private:
    InFlightFdQuota& quota_;
    const uid_t uid_;
    const SharedFd channel_;
    const size_t count_;
  };

  // Null if there is no room for `count` more now.
  std::unique_ptr<Reservation> Reserve(const policy::Caller& caller, const SharedFd& channel,
                                       size_t count);

  // Lets go of the uid's channels on which nothing is left to read.
  void Recount(uid_t uid);

 private:
  // Kept past its channel's end: a peer can shut a socket down and still hold what is queued on it.
  struct Queue {
    std::string parent_id;
    size_t reserved = 0;
    std::deque<size_t> frames;  // The descriptors in each that may be unread, oldest first.
  };
  using Queues = std::map<SharedFd, Queue>;

  static void Recount(Queues& queues);
  static bool HasRoom(const Queues& queues, const std::string& parent_id, const SharedFd& channel);

  Mutex mutex_;
  std::map<uid_t, Queues> by_uid_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace spawnd::broker
