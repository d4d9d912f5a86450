#pragma once

#include <algorithm>
#include <atomic>
#include <cstring>
#include <thread>

#include "absl/status/status.h"
#include "base/daemon/mutex.h"
#include "base/daemon/wait.h"
#include "broker/sandboxes/peer.h"
#include "sandbox/host/job.h"
#include "spawnd/v1/broker.pb.h"

namespace spawnd::broker {

// Lets a few of one caller's spawns build their sandboxes at a time. The rest wait here, not ahead
// of other callers at the launcher or on the processors.
class Turnstile {
 public:
  // Named for std::unique_lock.
  void lock() {
    const MutexLock held(mutex_);
    while (free_ == 0) freed_.Wait(mutex_);
    --free_;
  }

  void unlock() {
    const MutexLock held(mutex_);
    ++free_;
    freed_.Signal();
  }

 private:
  Mutex mutex_;
  CondVar freed_;
  unsigned free_ ABSL_GUARDED_BY(mutex_) = 2 * std::max(2U, std::thread::hardware_concurrency());
};

// Removes the command's variables, which may be secrets, and leaves no copy.
inline void WipeVariables(v1::Command& command) {
  for (auto* variables : {command.mutable_env(), command.mutable_raw()->mutable_env()}) {
    for (auto& entry : *variables) explicit_bzero(entry.second.data(), entry.second.size());
    variables->clear();
  }
}

// One Spawn or Exec call, however it came. Only the two that take a WaitContext ever wait.
class SpawnCall {
 public:
  // `turnstile` outlives this.
  SpawnCall(Peer from, Turnstile& turnstile) : peer(std::move(from)), launching(turnstile) {}
  virtual ~SpawnCall() { WipeVariables(*request.mutable_command()); }

  // Refuses at once a request whose descriptors could never reach the caller.
  virtual absl::Status CheckDeliverable() const = 0;
  // Makes sure that there is room for them, so that no command is refused after it has run.
  virtual absl::Status Reserve(const WaitContext& wait) = 0;
  // Gives the caller the worker's descriptors, and keeps no copy. It fails if the caller has gone.
  virtual absl::Status Start(v1::Started started, sandbox::Worker worker) = 0;
  // Returns once the broker holds none of those descriptors.
  virtual void AwaitDelivery(const WaitContext& wait) = 0;
  // A gate's denial or notice, from any thread. Dropped while the caller is far behind.
  virtual void Tell(const v1::SpawnEvent& event) = 0;
  // Between Start() and Finish(), on the spawn's thread. Never dropped, so its source bounds them.
  virtual void Notify(const v1::Notice& notice) = 0;
  // Before Start().
  virtual void ReportWaiting(const v1::Approval& asked) = 0;
  // From any thread, before Start(): gives the caller this refusal without waiting for Finish().
  virtual void Abandon(const absl::Status& why) = 0;
  // Once, last.
  virtual void Finish(const absl::StatusOr<v1::Exited>& outcome) = 0;

  const Peer peer;
  Turnstile& launching;
  v1::SpawnRequest request;
  absl::Time arrived;  // By MonotonicNow(), as its helper says.
  std::string
      replaced_because;  // Here, so that it lasts when a reload makes the spawn start again.
  // Raised when the caller cancels or goes away.
  Event cancelled;
  std::atomic<bool> awaits_approval = false;
};

}  // namespace spawnd::broker
