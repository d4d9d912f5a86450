#include "base/daemon/wait.h"

#include <algorithm>

#include "base/refusal.h"

namespace spawnd {

WaitContext WaitContext::Within(absl::Duration limit) const {
  return {events, std::min(deadline, MonotonicNow() + limit)};
}

WaitContext WaitContext::With(const Event& event) const {
  WaitContext sooner = *this;
  sooner.events.push_back(&event);
  return sooner;
}

bool WaitContext::cancelled() const { return std::ranges::any_of(events, &Event::raised); }

absl::Status WaitContext::Check() const {
  if (cancelled()) return Refuse(reason::kCancelled, "the call was cancelled");
  return MonotonicNow() < deadline ? absl::OkStatus() : absl::DeadlineExceededError("timed out");
}

absl::Status WaitContext::Poll(std::span<pollfd> fds, absl::Duration pause) const {
  std::vector<pollfd> all(fds.begin(), fds.end());
  for (const Event* event : events) all.push_back({event->fd(), POLLIN});
  const absl::Time until = MonotonicNow() + pause;
  const auto ready = [](const pollfd& fd) { return fd.revents != 0; };
  do {
    RETURN_IF_ERROR(PollUntil(all, std::min(until, deadline)));
    std::copy_n(all.begin(), fds.size(), fds.begin());
    // What is ready at the deadline still counts.
    if (!cancelled() && std::ranges::any_of(fds, ready)) break;
    RETURN_IF_ERROR(Check());
  } while (MonotonicNow() < until);
  return absl::OkStatus();
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): it takes over the caller's reference.
bool AwaitRelease(std::shared_ptr<const void> shared, absl::Duration limit) {
  const absl::Time deadline = MonotonicNow() + limit;
  while (shared.use_count() > 1 && MonotonicNow() < deadline) {
    absl::SleepFor(absl::Microseconds(200));
  }
  return shared.use_count() <= 1;
}

}  // namespace spawnd
