#pragma once

#include "broker/sandboxes/managed_sandbox.h"
#include "spawnd/v1/broker.pb.h"

namespace spawnd::broker {

// Looks after one worker while it runs, and ends it when its time is up, its caller goes or the
// broker stops.
class Supervisor {
 public:
  // The worker has just started.
  Supervisor(const SpawnRecord& record, ManagedSandbox& sandbox, sandbox::Job& job,
             const Event& cancelled, const Event& stopping);

  // These two never block, and are for other threads.
  absl::Status Signal(int signal, bool process_group) { return job_.Signal(signal, process_group); }
  void Revoke();

  // Returns when the worker has ended.
  v1::Exited Run();

 private:
  // Returns whether the worker has ended.
  bool Step();
  v1::Exited::Cause CauseOf(const v1::Exited& exited, const absl::Status& lost) const;
  void OnDeadline();
  void Kill(v1::Exited::Cause cause);

  const SpawnRecord& record_;
  ManagedSandbox& sandbox_;
  sandbox::Job& job_;
  const Event& cancelled_;
  const Event& stopping_;
  const absl::Time start_ = MonotonicNow();
  absl::Time deadline_;
  std::atomic<bool> revoked_ = false;
  v1::Exited::Cause cause_ = v1::Exited::CAUSE_FINISHED;
  bool killed_ = false;
};

}  // namespace spawnd::broker
