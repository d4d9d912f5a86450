#pragma once

#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/status/status.h"
#include "policy/plan/context.h"
#include "spawnd/unique_fd.h"

namespace spawnd::broker {

// Descriptors that have been sent to callers and not yet received. The kernel charges them to the
// sender, and past its limit on open files the broker could send none to anybody. Safe to share
// between threads.
class InFlightFdQuota {
 public:
  using Socket = std::shared_ptr<const UniqueFd>;

  // Sends one frame without waiting. Unavailable if the caller has used up its share.
  absl::Status Send(const policy::Caller& caller, const Socket& socket, const std::string& frame,
                    const std::vector<int>& fds);

  // Lets go of the uid's sockets on which nothing is left to read.
  void Recount(uid_t uid);

 private:
  // Kept past its channel's end: a peer can shut a socket down and still hold what is queued on it.
  struct Queue {
    std::string parent_id;
    std::deque<size_t> frames;  // The descriptors in each that may be unread, oldest first.
  };
  using Queues = std::map<Socket, Queue>;

  static void Recount(Queues& queues);
  static bool HasRoom(const Queues& queues, const std::string& parent_id);

  std::mutex mutex_;
  std::map<uid_t, Queues> by_uid_;
};

}  // namespace spawnd::broker
