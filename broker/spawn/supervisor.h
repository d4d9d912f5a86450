#pragma once

#include <functional>
#include <optional>

#include "broker/sandboxes/managed_sandbox.h"
#include "broker/spawn/spawn_call.h"
#include "spawnd/v1/broker.pb.h"

namespace spawnd::broker {

absl::Status CheckGrace(const google::protobuf::Duration& grace);

// Looks after one worker while it runs. When its time is up, its caller goes or the broker stops,
// the command's tree gets SIGTERM, and SIGKILL after its grace.
class Supervisor {
 public:
  // Work to be done on the supervisor's thread, whenever `fd` is readable while the worker runs.
  struct Side {
    int fd;
    std::function<absl::Status()> work;
  };

  // The worker has just started, and `call` still has its request.
  Supervisor(const SpawnRecord& record, ManagedSandbox& sandbox, sandbox::Job& job,
             const SpawnCall& call, const Event& stopping);

  // These three never block, and are for other threads.
  absl::Status Signal(int signal, bool process_group);
  absl::Status Signal(const v1::SignalRequest& request);
  void Revoke();

  // Returns when the worker has ended. If the side's work fails, the worker is killed, and that
  // failure is the outcome.
  absl::StatusOr<v1::Exited> Run(const std::optional<Side>& side = std::nullopt);

  // These three are for after Run(). How it ended, even if the outcome is a failure.
  const v1::Exited& exited() const { return exited_; }
  // Whether processes of this command may still be running, which they can only in a named sandbox.
  bool left_processes() const { return left_processes_; }
  // Whether it ended by itself, and processes that it left were killed.
  bool ended_leftovers() const { return ended_leftovers_; }

 private:
  // Returns whether the worker has ended.
  bool Step(const std::optional<Side>& side);
  v1::Exited::Cause CauseOf(const v1::Exited& exited, const absl::Status& lost) const;
  void End(v1::Exited::Cause cause, absl::Duration most = absl::InfiniteDuration());

  const SpawnRecord& record_;
  ManagedSandbox& sandbox_;
  sandbox::Job& job_;
  const ManagedSandbox* const parent_;
  // Each is null once it has been acted on.
  const Event* cancelled_;
  const Event* stopping_;
  const Event* orphaned_;
  const absl::Duration grace_;
  const absl::Time start_ = MonotonicNow();
  absl::Time deadline_;  // Of its timeout, and then of its grace.
  std::atomic<bool> revoked_ = false;
  v1::Exited::Cause cause_ = v1::Exited::CAUSE_FINISHED;
  bool killed_ = false;
  absl::Status side_failure_;
  v1::Exited exited_;
  bool left_processes_ = false;
  bool ended_leftovers_ = false;
};

}  // namespace spawnd::broker
