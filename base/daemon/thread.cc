#include "base/daemon/thread.h"

#include <vector>

#include "base/daemon/mutex.h"
#include "base/status.h"

namespace spawnd {
namespace {

constexpr size_t kMaxSpareThreads = 8;
constexpr absl::Duration kSpareTime = absl::Seconds(2);

struct Spare {
  CondVar woken;
  std::function<void()> task;
};

struct Spares {
  Mutex mutex;
  std::vector<std::shared_ptr<Spare>> waiting ABSL_GUARDED_BY(mutex);
};

Spares& TheSpares() {
  static auto* const spares = new Spares;
  return *spares;
}

void Work(const std::shared_ptr<Spare>& self) {
  Spares& spares = TheSpares();
  while (self->task) {
    std::exchange(self->task, nullptr)();
    MutexLock lock(spares.mutex);
    if (spares.waiting.size() >= kMaxSpareThreads) return;
    spares.waiting.push_back(self);
    self->woken.Wait(spares.mutex, kSpareTime);
    std::erase(spares.waiting, self);
  }
}

}  // namespace

absl::Status RunOnSpareThread(std::function<void()> task) {
  Spares& spares = TheSpares();
  MutexLock lock(spares.mutex);
  const bool fresh = spares.waiting.empty();
  const std::shared_ptr<Spare> spare = fresh ? std::make_shared<Spare>() : spares.waiting.back();
  if (!fresh) spares.waiting.pop_back();
  spare->task = std::move(task);
  lock.Unlock();
  if (!fresh) {
    spare->woken.Signal();
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(std::thread thread, StartThread([spare] { Work(spare); }));
  thread.detach();
  return absl::OkStatus();
}

}  // namespace spawnd
