#include "base/daemon/thread.h"

#include <condition_variable>
#include <mutex>
#include <vector>

#include "base/status.h"

namespace spawnd {
namespace {

constexpr size_t kMaxSpareThreads = 8;
constexpr std::chrono::seconds kPatience(2);

struct Spare {
  std::condition_variable woken;
  std::function<void()> task;
};

struct Spares {
  std::mutex mutex;
  std::vector<std::shared_ptr<Spare>> waiting;
};

Spares& TheSpares() {
  static auto* const spares = new Spares;
  return *spares;
}

void Work(const std::shared_ptr<Spare>& self) {
  Spares& spares = TheSpares();
  while (self->task) {
    std::exchange(self->task, nullptr)();
    std::unique_lock lock(spares.mutex);
    if (spares.waiting.size() >= kMaxSpareThreads) return;
    spares.waiting.push_back(self);
    self->woken.wait_for(lock, kPatience, [&self] { return self->task != nullptr; });
    std::erase(spares.waiting, self);
  }
}

}  // namespace

absl::Status RunOnSpareThread(std::function<void()> task) {
  Spares& spares = TheSpares();
  std::unique_lock lock(spares.mutex);
  const bool fresh = spares.waiting.empty();
  const std::shared_ptr<Spare> spare = fresh ? std::make_shared<Spare>() : spares.waiting.back();
  if (!fresh) spares.waiting.pop_back();
  spare->task = std::move(task);
  lock.unlock();
  if (!fresh) {
    spare->woken.notify_one();
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(std::thread thread, StartThread([spare] { Work(spare); }));
  thread.detach();
  return absl::OkStatus();
}

}  // namespace spawnd
