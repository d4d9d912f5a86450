#pragma once

#include <sys/epoll.h>

#include <list>
#include <map>
#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "spawnd/unique_fd.h"

// The helper's one thread. No task runs inside another, so none needs to be re-entrant.
namespace spawnd::rpc {

class Task;

class Loop {
 public:
  bool usable() const { return epoll_.valid(); }

  // Waits until `deadline` at most, and runs the tasks that have work. False if none had. Once
  // `interrupted` holds, the rest wait for the next turn.
  bool Turn(absl::Time deadline, absl::FunctionRef<bool()> interrupted);

 private:
  friend class Task;

  const UniqueFd epoll_{epoll_create1(EPOLL_CLOEXEC)};
  std::list<Task*> ready_;
  std::multimap<absl::Time, Task*> timers_;
};

// Something that does what it can, without blocking, each time that it is woken.
class Task {
 public:
  explicit Task(Loop& loop) : loop_(loop) {}
  Task(const Task&) = delete;
  virtual ~Task();

  void Wake();
  // Wakes it while `fd` has these events of epoll's. 0 stops that, and must precede closing `fd`.
  absl::Status Watch(int fd, uint32_t events);
  void Unwatch(int fd) { Watch(fd, 0).IgnoreError(); }

 protected:
  // It may destroy the task, as the last thing that it does.
  virtual void Work() = 0;

  // By MonotonicNow(). Of two times, the earlier counts.
  void WakeAt(absl::Time time);

 private:
  friend class Loop;

  Loop& loop_;
  std::map<int, uint32_t> watched_;
  std::optional<std::list<Task*>::iterator> ready_;
  std::optional<std::multimap<absl::Time, Task*>::iterator> timer_;
};

}  // namespace spawnd::rpc
