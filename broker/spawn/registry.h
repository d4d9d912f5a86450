#pragma once

#include <atomic>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/daemon/mutex.h"
#include "broker/spawn/supervisor.h"

namespace spawnd::broker {

// Every spawn from its request to its end. Safe to share between threads.
class Registry {
  struct Entry;

 public:
  struct Running {
    std::shared_ptr<const SpawnRecord> record;
    std::shared_ptr<const Redactor> callers_secrets;  // Null unless a worker asked for it.
  };

  // One of the spawns that a caller may have at once, given up when this is destroyed.
  class Place {
   public:
    Place(Registry& registry, std::list<Entry>::iterator entry)
        : registry_(registry), entry_(entry) {}
    Place(const Place&) = delete;
    ~Place();

    // Counts it against the profile's limit too.
    absl::Status Claim(const policy::Profile& profile);
    // Lets others find the spawn. `supervisor` must work until this is destroyed.
    void Publish(Running running, Supervisor& supervisor);

   private:
    Registry& registry_;
    const std::list<Entry>::iterator entry_;
  };

  absl::StatusOr<std::unique_ptr<Place>> Admit(uid_t uid, size_t limit);

  // Oldest first.
  std::vector<Running> List() const;
  // Calls `act`, which must not block, if the spawn is still running. It cannot end meanwhile.
  void With(const std::string& spawn_id,
            absl::FunctionRef<void(const SpawnRecord&, Supervisor&)> act) const;

  // Admits no more, and waits for every spawn to end.
  void Close();
  // If there is no spawn, a mark of this moment.
  std::optional<uint64_t> Idle() const;
  // Admits no more, unless it has admitted one since that moment.
  bool CloseIfIdleSince(uint64_t mark);

  // How many reloads have stopped revoked spawns. One that was not yet listed then checks itself.
  std::atomic<unsigned> revocations = 0;
  // Some plan could write where spawnd's programs lie, so a new one there may be a worker's.
  std::atomic<bool> programs_exposed = false;

 private:
  struct Entry {
    uid_t uid;
    std::string profile;  // Empty until it is known.
    // Set while the worker runs.
    Running running;
    Supervisor* supervisor = nullptr;
  };

  void Release(uid_t uid, const std::string& profile) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  mutable Mutex mutex_;
  CondVar emptied_;
  std::list<Entry> entries_ ABSL_GUARDED_BY(mutex_);
  // By uid and profile, and under "" for all of a uid's.
  std::map<std::pair<uid_t, std::string>, size_t> counts_ ABSL_GUARDED_BY(mutex_);
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  uint64_t admitted_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace spawnd::broker
