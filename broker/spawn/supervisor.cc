#include "broker/spawn/supervisor.h"

#include <sys/wait.h>

#include <csignal>

#include "base/daemon/log.h"
#include "base/daemon/proto_time.h"

namespace spawnd::broker {
namespace {

// Between SIGTERM and SIGKILL at a timeout.
constexpr absl::Duration kGrace = absl::Seconds(2);

v1::Usage UsageOf(const sandbox::WorkerExit& end) {
  v1::Usage usage;
  ToProto(end.user_time, usage.mutable_user_time());
  ToProto(end.system_time, usage.mutable_system_time());
  usage.set_peak_memory_bytes(end.peak_memory_bytes);
  usage.set_memory_limit_kills(end.memory_limit_kills);
  usage.set_process_limit_hits(end.process_limit_hits);
  return usage;
}

}  // namespace

Supervisor::Supervisor(const SpawnRecord& record, ManagedSandbox& sandbox, sandbox::Job& job,
                       const Event& cancelled, const Event& stopping)
    : record_(record),
      sandbox_(sandbox),
      job_(job),
      cancelled_(cancelled),
      stopping_(stopping),
      deadline_(start_ + record.plan->timeout.value_or(absl::InfiniteDuration())) {}

void Supervisor::Revoke() {
  revoked_ = true;
  // What it has left running in a named sandbox has the same access.
  if (sandbox_.named() || !sandbox_.kept()) sandbox_.End(Ending::kRevoked);
  job_.Kill();
}

absl::StatusOr<v1::Exited> Supervisor::Run(const std::optional<Side>& side) {
  while (!killed_ && !Step(side)) {
  }
  const absl::StatusOr<sandbox::WorkerExit> end = job_.Wait();
  // It may have obeyed SIGTERM where others in its group did not.
  if (cause_ == v1::Exited::CAUSE_TIMEOUT && sandbox_.named()) {
    job_.Signal(SIGKILL, /*process_group=*/true).IgnoreError();
  }

  // With its sandbox lost, all that is known is that everything was killed.
  const sandbox::WorkerExit known = end.value_or(sandbox::WorkerExit{.wait_status = SIGKILL});
  v1::Exited& exited = exited_;
  if (WIFEXITED(known.wait_status)) {
    exited.set_exit_code(WEXITSTATUS(known.wait_status));
  } else {
    exited.set_signal(WTERMSIG(known.wait_status));
  }
  *exited.mutable_usage() = UsageOf(known);
  ToProto(MonotonicNow() - start_, exited.mutable_usage()->mutable_wall_time());
  exited.set_cause(CauseOf(exited, end.status()));
  // Unless the backend killed the worker itself (Aborted), only its sandbox's end is sure to.
  if (!end.ok() && !absl::IsAborted(end.status()) && sandbox_.named()) sandbox_.End(Ending::kLost);
  left_processes_ = sandbox_.named() && known.left_processes;
  ended_leftovers_ = known.ended_leftovers && exited.cause() == v1::Exited::CAUSE_FINISHED;
  RETURN_IF_ERROR(side_failure_);
  return exited;
}

v1::Exited::Cause Supervisor::CauseOf(const v1::Exited& exited, const absl::Status& lost) const {
  const Ending ending = exited.signal() == SIGKILL ? sandbox_.ending().value_or(Ending::kFinished)
                                                   : Ending::kFinished;
  if (ending == Ending::kRevoked || (revoked_ && exited.signal() == SIGKILL)) {
    return v1::Exited::CAUSE_REVOKED;
  }
  if (cause_ != v1::Exited::CAUSE_FINISHED) return cause_;
  if (ending == Ending::kStopped) return v1::Exited::CAUSE_STOPPED;
  if (ending == Ending::kShutdown) return v1::Exited::CAUSE_SHUTDOWN;
  if (ending == Ending::kCancelled) return v1::Exited::CAUSE_CANCELLED;
  // A shell reports its child's death as 128 and the signal.
  const bool killed = exited.signal() == SIGKILL || exited.exit_code() == 128 + SIGKILL;
  if (killed && exited.usage().memory_limit_kills() > 0) return v1::Exited::CAUSE_MEMORY_LIMIT;
  if (lost.ok() && ending != Ending::kLost) return v1::Exited::CAUSE_FINISHED;
  Log(Level::kWarning, "lost the sandbox of spawn ", record_.id, ": ", lost.message());
  return v1::Exited::CAUSE_SANDBOX_LOST;
}

bool Supervisor::Step(const std::optional<Side>& side) {
  pollfd fds[] = {{job_.exit_fd(), POLLIN},
                  {cancelled_.fd(), POLLIN},
                  {stopping_.fd(), POLLIN},
                  {side ? side->fd : -1, POLLIN}};
  const bool waited = PollUntil(fds, deadline_).ok();
  if (waited && fds[0].revents != 0) return true;
  if (!waited) {
    Kill(v1::Exited::CAUSE_SANDBOX_LOST);
  } else if (stopping_.raised()) {
    Kill(v1::Exited::CAUSE_SHUTDOWN);
  } else if (cancelled_.raised()) {
    Kill(v1::Exited::CAUSE_CANCELLED);
  } else if (MonotonicNow() >= deadline_) {
    OnDeadline();
  } else if (side && fds[3].revents != 0) {
    side_failure_ = side->work();
    if (!side_failure_.ok()) Kill(v1::Exited::CAUSE_STOPPED);
  }
  return false;
}

void Supervisor::OnDeadline() {
  if (cause_ == v1::Exited::CAUSE_TIMEOUT) return Kill(cause_);
  cause_ = v1::Exited::CAUSE_TIMEOUT;
  deadline_ = MonotonicNow() + kGrace;
  job_.Signal(SIGTERM, /*process_group=*/true).IgnoreError();
}

void Supervisor::Kill(v1::Exited::Cause cause) {
  if (cause_ == v1::Exited::CAUSE_FINISHED) cause_ = cause;
  killed_ = true;
  job_.Kill();
}

}  // namespace spawnd::broker
