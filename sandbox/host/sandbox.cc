#include "sandbox/host/sandbox.h"

#include <poll.h>

#include <csignal>

#include "base/ipc/process.h"
#include "base/ipc/socket.h"
#include "base/status.h"

namespace spawnd::sandbox {

Init::~Init() { Kill(); }

// The kernel then kills the rest of its pid namespace.
void Init::Kill() const { SignalPidfd(pidfd.get(), SIGKILL); }

void Init::KillAndWait() const {
  Kill();
  // init ends only after every other process has.
  pollfd ended = {pidfd.get(), POLLIN};
  TEMP_FAILURE_RETRY(poll(&ended, 1, -1));
}

Sandbox::Sandbox(std::unique_ptr<Init> init, Launcher& launcher)
    : WorkerJob(std::move(init->control), init->cgroup.get(), /*alone=*/true),
      init_(std::move(init)),
      mounts_(launcher) {}

absl::Status Sandbox::Build(const SandboxSpec& spec, const WaitContext& wait) {
  ASSIGN_OR_RETURN(UniqueFd workers_end, OpenWorkerSocket());
  ASSIGN_OR_RETURN(std::vector<UniqueFd> fds,
                   SendSpec(exit_fd(), spec, std::move(workers_end), 2, listeners_, wait));
  mounts_.Set(spec.identity(), std::move(fds[1]));
  return Identify(std::move(fds[0]));
}

bool Sandbox::ended() const { return empty_ || IsReady({exit_fd(), POLLIN}); }

bool Sandbox::Waiting() const {
  // SIGCONT, because another process of its uid may have stopped init.
  return SignalPidfd(init_->pidfd.get(), SIGCONT) && WorkerJob::Waiting();
}

absl::StatusOr<WorkerExit> Sandbox::Wait() {
  absl::StatusOr<WorkerExit> exit = WorkerJob::Wait();
  if (!exit.ok()) init_->KillAndWait();
  empty_ = true;
  return exit;
}

}  // namespace spawnd::sandbox
