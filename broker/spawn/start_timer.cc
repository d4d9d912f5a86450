#include "broker/spawn/start_timer.h"

#include "base/daemon/proto_time.h"
#include "base/daemon/thread.h"

namespace spawnd::broker {
namespace {

// For cancelled steps to end what they have started, before the caller is told.
constexpr absl::Duration kUnwindTime = absl::Milliseconds(500);

struct StartTimer {
  // Returns false if the steps are over first.
  bool Reaches(absl::Time time) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    while (!over && MonotonicNow() < time) changed.Wait(mutex, time - MonotonicNow());
    return !over;
  }

  Mutex mutex;
  CondVar changed;
  bool over ABSL_GUARDED_BY(mutex) = false;  // The call may be gone.
};

}  // namespace

// It cancels, because a deadline would be a failure for all who share a sandbox, secret or guard.
absl::Status WithinStartTimeout(SpawnCall& call, absl::FunctionRef<absl::Status()> steps) {
  if (!call.request.command().has_start_timeout()) return steps();
  const absl::Duration limit = FromProto(call.request.command().start_timeout());
  if (limit <= absl::ZeroDuration()) {
    return Refuse(reason::kInvalidRequest,
                  "start_timeout must be positive. Leave it out for none.");
  }
  const absl::Time deadline = call.arrived + limit;
  const auto refusal = [&call, limit] {
    return Refuse(reason::kStartTimeout, "the command did not start within ",
                  absl::FormatDuration(limit), ", and has not run. Allow longer, or ",
                  call.awaits_approval ? "try again once it is approved (`spawnctl approvals`)."
                                       : "check the profile's secrets and backend.");
  };
  const auto timer = std::make_shared<StartTimer>();
  RETURN_IF_ERROR(RunOnSpareThread([timer, &call, deadline, refusal] {
    const MutexLock lock(timer->mutex);
    if (timer->Reaches(deadline)) call.cancelled.Raise();
    if (timer->Reaches(deadline + kUnwindTime)) call.Abandon(refusal());
  }));
  absl::Status outcome = steps();
  const MutexLock lock(timer->mutex);
  timer->over = true;
  timer->changed.Signal();
  return MonotonicNow() < deadline ? outcome : refusal();
}

}  // namespace spawnd::broker
