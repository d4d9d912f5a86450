#include "helpers/rpc/loop.h"

#include <algorithm>
#include <utility>

#include "base/daemon/event.h"

namespace spawnd::rpc {

bool Loop::Turn(absl::Time deadline, absl::FunctionRef<bool()> interrupted) {
  constexpr int kBatch = 64;
  if (!timers_.empty()) deadline = std::min(deadline, timers_.begin()->first);
  const absl::Duration left =
      std::clamp(deadline - MonotonicNow(), absl::ZeroDuration(), absl::Hours(1));
  const int64_t milliseconds = absl::ToInt64Milliseconds(absl::Ceil(left, absl::Milliseconds(1)));
  epoll_event events[kBatch];
  const int count = epoll_wait(epoll_.get(), events, kBatch, ready_.empty() ? milliseconds : 0);
  // All are woken before any runs, because one may destroy another.
  for (int i = 0; i < count; ++i) static_cast<Task*>(events[i].data.ptr)->Wake();
  while (!timers_.empty() && timers_.begin()->first <= MonotonicNow()) {
    Task& task = *timers_.extract(timers_.begin()).mapped();
    task.timer_.reset();
    task.Wake();
  }
  const bool busy = !ready_.empty();
  // Bounded, or two tasks that keep waking each other would shut out the rest.
  for (size_t runs = ready_.size() + kBatch; runs > 0 && !ready_.empty(); --runs) {
    Task& task = *ready_.front();
    ready_.pop_front();
    task.ready_.reset();
    task.Work();
    if (interrupted()) break;
  }
  return busy;
}

Task::~Task() {
  if (ready_) loop_.ready_.erase(*ready_);
  if (timer_) loop_.timers_.erase(*timer_);
}

void Task::Wake() {
  if (!ready_) ready_ = loop_.ready_.insert(loop_.ready_.end(), this);
}

absl::Status Task::Watch(int fd, uint32_t events) {
  const uint32_t before = fd < 0 ? events : std::exchange(watched_[fd], events);
  if (before == events) return absl::OkStatus();
  const int change = before == 0 ? EPOLL_CTL_ADD : events == 0 ? EPOLL_CTL_DEL : EPOLL_CTL_MOD;
  epoll_event event = {.events = events, .data = {.ptr = this}};
  return Check(epoll_ctl(loop_.epoll_.get(), change, fd, &event), "cannot watch a descriptor");
}

void Task::WakeAt(absl::Time time) {
  if (time == absl::InfiniteFuture() || (timer_ && (*timer_)->first <= time)) return;
  if (timer_) loop_.timers_.erase(*timer_);
  timer_ = loop_.timers_.emplace(time, this);
}

}  // namespace spawnd::rpc
