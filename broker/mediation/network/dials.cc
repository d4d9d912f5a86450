#include "broker/mediation/network/dials.h"

#include "base/daemon/thread.h"

namespace spawnd::broker {
namespace {

constexpr size_t kMaxRunning = 96;

}  // namespace

void Dials::Add(Dial dial, Then then) {
  waiting_.emplace_back(std::move(dial), std::move(then));
  StartSome();
}

void Dials::StartSome() {
  for (; !waiting_.empty() && running_.size() < kMaxRunning; waiting_.pop_front()) {
    const uint64_t id = next_++;
    running_[id] = std::move(waiting_.front().second);
    const auto finish = [id, shared = shared_](absl::StatusOr<UniqueFd> result) {
      const MutexLock lock(shared->mutex);
      shared->done.emplace_back(id, std::move(result));
      eventfd_write(shared->ready.get(), 1);
    };
    const absl::Status started =
        RunOnSpareThread([finish, shared = shared_, dial = std::move(waiting_.front().first)] {
          finish(dial(shared->given_up));
        });
    if (!started.ok()) finish(started);
  }
}

void Dials::Work() {
  MutexLock lock(shared_->mutex);
  eventfd_t ignored = 0;
  eventfd_read(shared_->ready.get(), &ignored);
  auto done = std::exchange(shared_->done, {});
  lock.Unlock();
  for (auto& [id, result] : done) running_.extract(id).mapped()(std::move(result));
  StartSome();
}

}  // namespace spawnd::broker
