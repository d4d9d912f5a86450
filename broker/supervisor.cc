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

  v1::Exited exited;
  v1::Usage& usage = *exited.mutable_usage();
  ToProto(MonotonicNow() - start_, usage.mutable_wall_time());
  exited.set_cause(cause_);
  if (!end.ok()) {
    if (revoked_) {
      exited.set_cause(v1::Exited::CAUSE_REVOKED);
    } else if (cause_ == v1::Exited::CAUSE_FINISHED) {
      Log(Level::kWarning, "lost the sandbox of spawn ", record_.id, ": ", end.status().message());
      exited.set_cause(v1::Exited::CAUSE_SANDBOX_LOST);
    }
    exited.set_signal(SIGKILL);
    return exited;
  }
  if (WIFEXITED(end->wait_status)) {
    exited.set_exit_code(WEXITSTATUS(end->wait_status));
  } else {
    exited.set_signal(WTERMSIG(end->wait_status));
  }
  ToProto(end->user_time, usage.mutable_user_time());
  ToProto(end->system_time, usage.mutable_system_time());
  usage.set_peak_memory_bytes(end->peak_memory_bytes);
  return exited;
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
