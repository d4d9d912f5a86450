#ifndef SPAWND_BROKER_REGISTRY_H_
#define SPAWND_BROKER_REGISTRY_H_

#include <condition_variable>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"
#include "broker/spawn_record.h"

namespace spawnd::broker {

// Every spawn from its request to its end. Safe to share between threads.
class Registry {
 public:
  // How to reach a running worker. It must not block.
  using SignalFunction = std::function<absl::Status(int signal, bool process_group)>;

  struct Entry {
    policy::Caller caller;
    // Set while the worker runs.
    const SpawnRecord* record = nullptr;
    SignalFunction signal;
  };

  // A place in the caller's share, given up when this is destroyed.
  class Ticket {
   public:
    Ticket(Registry& registry, std::list<Entry>::iterator entry)
        : registry_(registry), entry_(entry) {}
    Ticket(const Ticket&) = delete;
    ~Ticket();

    // Lets List and Signal find the spawn. Both arguments must work until the ticket is destroyed.
    void Publish(const SpawnRecord& record, SignalFunction signal);

   private:
    Registry& registry_;
    const std::list<Entry>::iterator entry_;
  };

  absl::StatusOr<std::unique_ptr<Ticket>> Admit(const policy::Caller& caller);

  // Calls `visit` for each running spawn, oldest first. None can end meanwhile.
  void ForEach(const std::function<void(const Entry&)>& visit) const;

  // Admits no more, and waits for every spawn to end.
  void Close();

 private:
  mutable std::mutex mutex_;
  std::condition_variable emptied_;
  std::list<Entry> entries_;
  std::map<uid_t, size_t> by_uid_;
  bool closed_ = false;
};

}  // namespace spawnd::broker

#endif  // SPAWND_BROKER_REGISTRY_H_
