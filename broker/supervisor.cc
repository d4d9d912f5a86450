#include "broker/supervisor.h"

#include <sys/wait.h>

#include <csignal>

#include "broker/log.h"
#include "broker/proto_time.h"

namespace spawnd::broker {
namespace {

// Between SIGTERM and SIGKILL at a timeout.
constexpr absl::Duration kGrace = absl::Seconds(2);
// Later ones are only counted, so that a worker cannot fill the disk.
constexpr size_t kMaxAuditedDenials = 1000;

// A cgroup also counts what no process waited for, and files in memory.
v1::Usage UsageOf(const sandbox::WorkerExit& end, const sandbox::Cgroup* cgroup) {
  const sandbox::CgroupUsage counted = cgroup != nullptr ? cgroup->Usage() : sandbox::CgroupUsage();
  v1::Usage usage;
  ToProto(cgroup != nullptr ? counted.user_time : end.user_time, usage.mutable_user_time());
  ToProto(cgroup != nullptr ? counted.system_time : end.system_time, usage.mutable_system_time());
  usage.set_peak_memory_bytes(counted.peak_memory_bytes != 0 ? counted.peak_memory_bytes
                                                             : end.peak_memory_bytes);
  usage.set_memory_limit_kills(counted.memory_limit_kills);
  usage.set_process_limit_hits(counted.process_limit_hits);
  return usage;
}

}  // namespace

absl::Status Supervisor::Listen(std::shared_ptr<const policy::ProtectedPaths> protected_paths,
                                std::shared_ptr<const Redactor> secrets) {
  const policy::Access& access = record_.plan->access;
  if (access.profile.ssh_agent.mode != policy::SshAgent::Mode::kOff) {
    agent_.emplace(broker_, record_, secrets, sandbox_.TakeListener(policy::kAgentSocket),
                   std::move(protected_paths), std::bind_front(&Supervisor::OnDenied, this));
  }
  if (access.profile.may_spawn.empty()) return absl::OkStatus();
  // Only this sandbox has the socket, so whoever connects is this spawn.
  Peer worker = {.caller = access.caller, .secrets = std::move(secrets)};
  worker.caller.parent = record_.plan;
  worker.caller.parent_id = record_.id;
  nested_listener_ = sandbox_.TakeListener(policy::kBrokerSocket);
  ASSIGN_OR_RETURN(nested_,
                   Doorway::Open(broker_, nested_listener_.get(),
                                 [worker](int) -> absl::StatusOr<Peer> { return worker; }));
  return absl::OkStatus();
}

absl::Status Supervisor::Signal(int signal, bool process_group) {
  return sandbox_.Signal(signal, process_group);
}

void Supervisor::Revoke() {
  revoked_ = true;
  sandbox_.KillInit();
}

void Supervisor::StartClock() {
  start_ = MonotonicNow();
  deadline_ = start_ + record_.plan->timeout.value_or(absl::InfiniteDuration());
}

v1::Exited Supervisor::Run() {
  while (!killed_ && !Step()) {
  }
  const absl::StatusOr<sandbox::WorkerExit> end = sandbox_.Wait();
  if (agent_) agent_->Drain();
  agent_.reset();
  nested_.reset();

  // With init lost, all that is known is that everything was killed.
  const sandbox::WorkerExit known = end.value_or(sandbox::WorkerExit{.wait_status = SIGKILL});
  v1::Exited exited;
  if (WIFEXITED(known.wait_status)) {
    exited.set_exit_code(WEXITSTATUS(known.wait_status));
  } else {
    exited.set_signal(WTERMSIG(known.wait_status));
  }
  *exited.mutable_usage() = UsageOf(known, sandbox_.cgroup());
  ToProto(MonotonicNow() - start_, exited.mutable_usage()->mutable_wall_time());
  exited.set_cause(CauseOf(exited, end.status()));
  return exited;
}

v1::Exited::Cause Supervisor::CauseOf(const v1::Exited& exited, const absl::Status& init) const {
  if (revoked_ && !init.ok()) return v1::Exited::CAUSE_REVOKED;
  if (cause_ != v1::Exited::CAUSE_FINISHED) return cause_;
  // A shell reports its child's death as 128 and the signal.
  const bool killed = exited.signal() == SIGKILL || exited.exit_code() == 128 + SIGKILL;
  if (killed && exited.usage().memory_limit_kills() > 0) return v1::Exited::CAUSE_MEMORY_LIMIT;
  if (init.ok()) return v1::Exited::CAUSE_FINISHED;
  Log(Level::kWarning, "lost the sandbox of spawn ", record_.id, ": ", init.message());
  return v1::Exited::CAUSE_SANDBOX_LOST;
}

bool Supervisor::Step() {
  pollfd fds[] = {{sandbox_.exit_fd(), POLLIN},
                  {agent_ ? agent_->listener_fd() : -1, POLLIN},
                  {agent_ ? agent_->report_fd() : -1, POLLIN},
                  {nested_ ? nested_->fd() : -1, POLLIN},
                  {call_.cancelled().fd(), POLLIN},
                  {broker_.stopping.fd(), POLLIN}};
  const bool waited =
      PollUntil(fds, nested_ ? std::min(deadline_, nested_->deadline()) : deadline_).ok();
  if (waited && fds[0].revents != 0) return true;
  if (!waited) {
    Kill(v1::Exited::CAUSE_SANDBOX_LOST);
  } else if (broker_.stopping.raised()) {
    Kill(v1::Exited::CAUSE_SHUTDOWN);
  } else if (call_.cancelled().raised()) {
    Kill(v1::Exited::CAUSE_CANCELLED);
  } else if (MonotonicNow() >= deadline_) {
    OnDeadline();
  } else {
    if (fds[2].revents != 0) agent_->ReadReport();
    if (fds[1].revents != 0) agent_->Accept();
    if (nested_) nested_->Work();
  }
  return false;
}

void Supervisor::OnDeadline() {
  if (cause_ == v1::Exited::CAUSE_TIMEOUT) return Kill(cause_);
  cause_ = v1::Exited::CAUSE_TIMEOUT;
  deadline_ = MonotonicNow() + kGrace;
  sandbox_.Signal(SIGTERM, /*process_group=*/true).IgnoreError();
}

void Supervisor::Kill(v1::Exited::Cause cause) {
  if (cause_ == v1::Exited::CAUSE_FINISHED) cause_ = cause;
  killed_ = true;
  sandbox_.Kill();
}

void Supervisor::OnDenied(const v1::Denied& denied, const AuditLog::Details& details) {
  if (++denials_ <= kMaxAuditedDenials) broker_.audit.Denied(record_, denied, details);
  v1::SpawnEvent event;
  *event.mutable_denied() = denied;
  call_.Send(event);
}

}  // namespace spawnd::broker
