#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/daemon/event.h"

namespace spawnd {

// When a wait must give up: at a deadline, or once one of some events is raised. Every step of a
// spawn that can be slow is given one. The events outlive it.
struct WaitContext {
  std::vector<const Event*> events;
  absl::Time deadline = absl::InfiniteFuture();  // By MonotonicNow().

  // Copies that give up sooner.
  WaitContext Within(absl::Duration limit) const;
  WaitContext With(const Event& event) const;

  bool cancelled() const;
  // A CANCELLED refusal or DeadlineExceeded, once it is time to give up.
  absl::Status Check() const;
  // Waits until one of `fds` is ready, or for `pause`. It fails as Check() does.
  absl::Status Poll(std::span<pollfd> fds, absl::Duration pause = absl::InfiniteDuration()) const;
};

// Lets go of `shared`, and returns whether its other holders have too within `limit`.
bool AwaitRelease(std::shared_ptr<const void> shared, absl::Duration limit);

}  // namespace spawnd
