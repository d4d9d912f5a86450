#include "broker/accept/fd_quota.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <numeric>

#include "base/ipc/frame.h"

namespace spawnd::broker {
namespace {

// The kernel counts a frame as at least this much, so the number of unread ones is never too low.
constexpr size_t kLeastFrameBytes = 512;

// For one uid. Under 1,024, past which the other programs of the broker's user could send none.
size_t Share() {
  rlimit limit = {};
  getrlimit(RLIMIT_NOFILE, &limit);
  // With less than 8, a worker's part of it would be nothing.
  return std::clamp<size_t>(limit.rlim_cur / 8, 8, 768);
}

}  // namespace

absl::Status InFlightFdQuota::Send(const policy::Caller& caller, const Socket& socket,
                                   const std::string& frame, const std::vector<int>& fds) {
  const std::lock_guard lock(mutex_);
  Queues& queues = by_uid_[caller.uid];
  if (!HasRoom(queues, caller.parent_id)) Recount(queues);
  if (!HasRoom(queues, caller.parent_id)) return absl::UnavailableError("too much is unread");
  RETURN_IF_ERROR(SendFrame(socket->get(), frame, fds, MSG_DONTWAIT));
  queues[socket].parent_id = caller.parent_id;
  queues[socket].frames.push_back(fds.size());
  return absl::OkStatus();
}

void InFlightFdQuota::Recount(uid_t uid) {
  const std::lock_guard lock(mutex_);
  Recount(by_uid_[uid]);
  if (by_uid_[uid].empty()) by_uid_.erase(uid);
}

void InFlightFdQuota::Recount(Queues& queues) {
  for (auto& [socket, queue] : queues) {
    int bytes = 0;
    if (ioctl(socket->get(), SIOCOUTQ, &bytes) != 0) continue;
    while (queue.frames.size() > bytes / kLeastFrameBytes) queue.frames.pop_front();
  }
  std::erase_if(queues, [](const auto& keyed) { return keyed.second.frames.empty(); });
}

// A uid's workers get half of its share, and each of them a quarter of that.
bool InFlightFdQuota::HasRoom(const Queues& queues, const std::string& parent_id) {
  size_t all = 0;
  size_t workers = 0;
  size_t own = 0;
  for (const auto& [socket, queue] : queues) {
    const size_t count = std::accumulate(queue.frames.begin(), queue.frames.end(), size_t{0});
    all += count;
    workers += queue.parent_id.empty() ? 0 : count;
    own += queue.parent_id == parent_id ? count : 0;
  }
  const size_t share = Share();
  return all < share && (parent_id.empty() || (workers < share / 2 && own < share / 8));
}

}  // namespace spawnd::broker
