#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "base/daemon/event.h"
#include "base/daemon/mutex.h"

namespace spawnd::broker {

// Makes one sandbox's connections on other threads, a bounded number at a time, because a look-up
// or a connect can take long. One thread uses it.
class Dials {
 public:
  // It runs on another thread, and may outlast this object, which then raises the event.
  using Dial = std::function<absl::StatusOr<UniqueFd>(const Event& given_up)>;
  // It runs in Work().
  using Then = std::function<void(absl::StatusOr<UniqueFd>)>;

  ~Dials() { shared_->given_up.Raise(); }

  bool usable() const { return shared_->given_up.fd() >= 0 && shared_->ready.valid(); }
  size_t size() const { return waiting_.size() + running_.size(); }
  void Add(Dial dial, Then then);

  // Call Work() when this is readable.
  int fd() const { return shared_->ready.get(); }
  void Work();

 private:
  struct Shared {
    Event given_up;
    const UniqueFd ready{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    Mutex mutex;
    std::vector<std::pair<uint64_t, absl::StatusOr<UniqueFd>>> done ABSL_GUARDED_BY(mutex);
  };

  void StartSome();

  const std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
  std::deque<std::pair<Dial, Then>> waiting_;
  std::map<uint64_t, Then> running_;
  uint64_t next_ = 0;
};

}  // namespace spawnd::broker
