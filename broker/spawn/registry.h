#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"
#include "audit/writer/spawn_record.h"

namespace spawnd::broker {

// Every spawn from its request to its end. Safe to share between threads.
class Registry {
 public:
  // How other threads reach a running worker. Neither call blocks.
  class Control {
   public:
    virtual absl::Status Signal(int signal, bool process_group) = 0;
    virtual void Revoke() = 0;

   protected:
    ~Control() = default;
  };

  struct Entry {
    uid_t uid;
    std::string profile;  // Empty until it is known.
    // Set while the worker runs.
    const SpawnRecord* record = nullptr;
    Control* control = nullptr;
  };

  // A place in the caller's share, given up when this is destroyed.
  class Ticket {
   public:
    Ticket(Registry& registry, std::list<Entry>::iterator entry)
        : registry_(registry), entry_(entry) {}
    Ticket(const Ticket&) = delete;
    ~Ticket();

    // Takes a place in the caller's share of the profile too.
    absl::Status Claim(const policy::Profile& profile);

    // Lets List and Signal find the spawn. Both arguments must work until the ticket is destroyed.
    void Publish(const SpawnRecord& record, Control& control);
    // Undoes that, and keeps the place.
    void Withdraw();

   private:
    Registry& registry_;
    const std::list<Entry>::iterator entry_;
  };

  absl::StatusOr<std::unique_ptr<Ticket>> Admit(uid_t uid, size_t limit);

  // Calls `visit` for each running spawn, oldest first. None can end meanwhile.
  void ForEach(const std::function<void(const Entry&)>& visit) const;

  // Admits no more, and waits for every spawn to end.
  void Close();

 private:
  void Release(uid_t uid, const std::string& profile);

  mutable std::mutex mutex_;
  std::condition_variable emptied_;
  std::list<Entry> entries_;
  // By uid and profile, and under "" for all of a uid's.
  std::map<std::pair<uid_t, std::string>, size_t> counts_;
  bool closed_ = false;
};

}  // namespace spawnd::broker
