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

// Counting no frame as fewer keeps a channel's frames within its socket's buffer.
constexpr size_t kLeastFdsPerFrame = 4;

// For one uid. It is under 1,024, past which the broker's user's other programs could send none.
size_t FdLimit() {
  rlimit limit = {};
  getrlimit(RLIMIT_NOFILE, &limit);
  // One worker gets an eighth, which must not be 0.
  return std::clamp<size_t>(limit.rlim_cur / 8, 8, 768);
}

// Whether a channel that holds `own` may have more, of a `limit` of which `used` is taken. It stops
// at three times what it leaves to others, and the last eighth is only for channels that hold
// nothing. So a program that has stopped reading cannot hold up another.
bool Fits(size_t own, size_t used, size_t limit) {
  const size_t common = limit - limit / 8;
  return own == 0 ? used < limit : used < common && own < 3 * (common - used);
}

}  // namespace

InFlightFdQuota::Reservation::~Reservation() {
  const MutexLock lock(quota_.mutex_);
  quota_.by_uid_[uid_][channel_].reserved -= count_;
}

absl::Status InFlightFdQuota::Reservation::Send(const std::string& frame,
                                                const std::vector<int>& fds) {
  const MutexLock lock(quota_.mutex_);
  RETURN_IF_ERROR(SendFrame(channel_->get(), frame, fds, MSG_DONTWAIT));
  quota_.by_uid_[uid_][channel_].frames.push_back(count_);
  return absl::OkStatus();
}

std::unique_ptr<InFlightFdQuota::Reservation> InFlightFdQuota::Reserve(const policy::Caller& caller,
                                                                       const SharedFd& channel,
                                                                       size_t count) {
  const MutexLock lock(mutex_);
  Queues& queues = by_uid_[caller.uid];
  if (!HasRoom(queues, caller.parent_id, channel)) Recount(queues);
  if (!HasRoom(queues, caller.parent_id, channel)) return nullptr;
  count = std::max(count, kLeastFdsPerFrame);
  queues[channel].parent_id = caller.parent_id;
  queues[channel].reserved += count;
  return std::make_unique<Reservation>(*this, caller.uid, channel, count);
}

void InFlightFdQuota::Recount(uid_t uid) {
  const MutexLock lock(mutex_);
  Recount(by_uid_[uid]);
  if (by_uid_[uid].empty()) by_uid_.erase(uid);
}

void InFlightFdQuota::Recount(Queues& queues) {
  for (auto& [socket, queue] : queues) {
    int bytes = 0;
    if (ioctl(socket->get(), SIOCOUTQ, &bytes) != 0) continue;
    while (queue.frames.size() > bytes / kLeastFrameBytes) queue.frames.pop_front();
  }
  std::erase_if(queues, [](const auto& keyed) {
    return keyed.second.frames.empty() && keyed.second.reserved == 0;
  });
}

// Of a uid's 768, its workers may hold 384 together, and one worker 96.
bool InFlightFdQuota::HasRoom(const Queues& queues, const std::string& parent_id,
                              const SharedFd& channel) {
  size_t all = 0;
  size_t workers = 0;
  size_t worker = 0;
  size_t own = 0;
  for (const auto& [socket, queue] : queues) {
    const size_t count = std::accumulate(queue.frames.begin(), queue.frames.end(), queue.reserved);
    all += count;
    workers += queue.parent_id.empty() ? 0 : count;
    worker += queue.parent_id == parent_id ? count : 0;
    own += socket == channel ? count : 0;
  }
  const size_t limit = FdLimit();
  return Fits(own, all, limit) &&
         (parent_id.empty() || (Fits(own, workers, limit / 2) && Fits(own, worker, limit / 8)));
}

}  // namespace spawnd::broker
