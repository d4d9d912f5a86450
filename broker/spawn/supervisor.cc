#include "broker/spawn/supervisor.h"

#include <sys/wait.h>

#include <csignal>

#include "base/daemon/log.h"
#include "base/daemon/proto_time.h"
#include "base/refusal.h"

namespace spawnd::broker {
namespace {

constexpr absl::Duration kMaxGrace = absl::Minutes(5);
// systemd gives a service 90 s to stop, and 45 s on some distributions.
constexpr absl::Duration kMaxGraceAtStop = absl::Seconds(30);

int FdOf(const Event* event) { return event != nullptr ? event->fd() : -1; }

// True once.
bool TakeRaised(const Event*& event) {
  return event != nullptr && event->raised() && std::exchange(event, nullptr) != nullptr;
}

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

absl::Status CheckGrace(const google::protobuf::Duration& grace) {
  if (FromProto(grace) >= absl::ZeroDuration() && FromProto(grace) <= kMaxGrace)
    return absl::OkStatus();
  return Refuse(reason::kInvalidRequest, "a grace of ", absl::FormatDuration(FromProto(grace)),
                " is out of range. Give one from 0 to 5 minutes.");
}

Supervisor::Supervisor(const SpawnRecord& record, ManagedSandbox& sandbox, sandbox::Job& job,
                       const SpawnCall& call, const Event& stopping)
    : record_(record),
      sandbox_(sandbox),
      job_(job),
      parent_(call.peer.sandbox),
      cancelled_(&call.cancelled),
      stopping_(&stopping),
      orphaned_(parent_ != nullptr ? &parent_->ended() : nullptr),
      grace_(call.request.command().has_grace() ? FromProto(call.request.command().grace())
                                                : kDefaultGrace),
      deadline_(start_ + record.plan->timeout.value_or(absl::InfiniteDuration())) {}

absl::Status Supervisor::Signal(int signal, bool process_group) {
  v1::SignalRequest request;
  request.set_signal(signal);
  request.set_process_group(process_group);
  return Signal(request);
}

absl::Status Supervisor::Signal(const v1::SignalRequest& request) {
  sandbox::SignalRequest sent;
  sent.set_signal(request.signal());
  sent.set_process_group(request.process_group());
  sent.set_tree(request.tree());
  if (request.has_grace())
    sent.set_grace_milliseconds(absl::ToInt64Milliseconds(FromProto(request.grace())));
  RETURN_IF_ERROR(job_.Signal(sent));
  if (!request.has_grace() || request.signal() == SIGSTOP) return absl::OkStatus();
  // A stopped process could not use its grace.
  sent.set_signal(SIGCONT);
  sent.clear_grace_milliseconds();
  return job_.Signal(sent);
}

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
  // It may have exited by itself just before the signal, and left processes.
  if (cause_ != v1::Exited::CAUSE_FINISHED && sandbox_.named()) {
    Signal(SIGKILL, /*process_group=*/true).IgnoreError();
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
  if (cause_ == v1::Exited::CAUSE_CANCELLED) return cause_;
  if (ending == Ending::kRevoked || (revoked_ && exited.signal() == SIGKILL)) {
    return v1::Exited::CAUSE_REVOKED;
  }
  if (cause_ != v1::Exited::CAUSE_FINISHED) return cause_;
  if (ending == Ending::kStopped || ending == Ending::kReplaced) return v1::Exited::CAUSE_STOPPED;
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
                  {side ? side->fd : -1, POLLIN},
                  {FdOf(cancelled_), POLLIN},
                  {FdOf(stopping_), POLLIN},
                  {FdOf(orphaned_), POLLIN}};
  const bool waited = PollUntil(fds, deadline_).ok();
  if (waited && fds[0].revents != 0) return true;
  if (!waited) {
    End(v1::Exited::CAUSE_SANDBOX_LOST, absl::ZeroDuration());
  } else if (TakeRaised(stopping_)) {
    End(v1::Exited::CAUSE_SHUTDOWN, kMaxGraceAtStop);
  } else if (TakeRaised(orphaned_)) {
    // A worker must not outlast its own end through a child's grace.
    const std::optional<Ending> why = parent_->ending();
    if (why == Ending::kRevoked) Revoke();
    const bool at_once =
        why == Ending::kRevoked || why == Ending::kStopped || why == Ending::kReplaced;
    End(v1::Exited::CAUSE_CANCELLED, at_once ? absl::ZeroDuration() : kDefaultGrace);
  } else if (TakeRaised(cancelled_)) {
    End(v1::Exited::CAUSE_CANCELLED);
  } else if (MonotonicNow() >= deadline_) {
    End(v1::Exited::CAUSE_TIMEOUT,
        cause_ == v1::Exited::CAUSE_FINISHED ? grace_ : absl::ZeroDuration());
  } else if (side && fds[1].revents != 0) {
    side_failure_ = side->work();
    if (!side_failure_.ok()) End(v1::Exited::CAUSE_STOPPED, absl::ZeroDuration());
  }
  return false;
}

// A second cause sends no second SIGTERM, and can only shorten the grace.
void Supervisor::End(v1::Exited::Cause cause, absl::Duration most) {
  const absl::Duration grace = std::min(grace_, most);
  const bool first = cause_ == v1::Exited::CAUSE_FINISHED;
  if (first) cause_ = cause;
  // A request's grace must not stretch the policy's limit.
  const auto limit = record_.plan->access.profile.limits.timeout.value_or(absl::InfiniteDuration());
  deadline_ = std::min(first ? start_ + limit + kDefaultGrace : deadline_, MonotonicNow() + grace);
  killed_ = grace == absl::ZeroDuration();
  if (killed_) return job_.Kill();
  v1::SignalRequest request;
  request.set_signal(SIGTERM);
  request.set_tree(true);
  ToProto(grace, request.mutable_grace());
  if (first) Signal(request).IgnoreError();
}

}  // namespace spawnd::broker
