#include "sandbox/init.h"

#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>
#include <optional>
#include <set>

#include "base/frame.h"
#include "base/socket.h"
#include "base/status.h"
#include "sandbox/control.h"
#include "sandbox/lockdown.h"
#include "sandbox/namespaces.h"
#include "sandbox/root.h"
#include "sandbox/worker.h"

namespace spawnd::sandbox {
namespace {

absl::Status CloseInherited(int control, const std::vector<UniqueFd>& public_views) {
  std::set<unsigned> keep = {static_cast<unsigned>(control), UINT32_MAX};
  for (const UniqueFd& view : public_views) {
    if (view.valid()) keep.insert(view.get());
  }
  unsigned first = 0;
  for (const unsigned kept : keep) {
    if (first < kept) {
      RETURN_IF_ERROR(Check(syscall(SYS_close_range, first, kept - 1, 0),
                            "cannot close descriptors (spawnd needs Linux 5.15 or later)"));
    }
    first = kept + 1;
  }
  return absl::OkStatus();
}

// Returns a descriptor that is readable when a child has ended.
absl::StatusOr<UniqueFd> WatchChildren() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGCHLD);
  // The launcher ignores the signal, which would throw the worker's status away.
  if (signal(SIGCHLD, SIG_DFL) == SIG_ERR) return ErrnoError("cannot reset SIGCHLD");
  RETURN_IF_ERROR(Check(sigprocmask(SIG_BLOCK, &signals, nullptr), "cannot block SIGCHLD"));
  UniqueFd fd(signalfd(-1, &signals, SFD_CLOEXEC));
  RETURN_IF_ERROR(Check(fd.get(), "cannot watch for SIGCHLD"));
  return fd;
}

// Forwards signals and reaps, until the worker ends or the broker stops talking. Returns the
// worker's wait status in the first case.
std::optional<int> Supervise(int control, int children, pid_t worker) {
  pollfd events[] = {{control, POLLIN}, {children, POLLIN}};
  while (TEMP_FAILURE_RETRY(poll(events, 2, -1)) > 0) {
    if (events[1].revents != 0) {
      signalfd_siginfo ignored;
      if (read(children, &ignored, sizeof(ignored)) < 0) break;
      int status = 0;
      for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0;) {
        if (pid == worker) return status;
      }
    }
    if (events[0].revents != 0) {
      const auto request = ReceiveMessage<SignalRequest>(control, kMaxControlBytes);
      if (!request.ok()) break;
      kill(request->process_group() ? -worker : worker, request->signal());
    }
  }
  return std::nullopt;
}

absl::Status KillAllAndReport(int control, pid_t worker, std::optional<int> worker_status) {
  kill(-1, SIGKILL);
  int status = 0;
  for (pid_t pid; (pid = TEMP_FAILURE_RETRY(waitpid(-1, &status, __WALL))) > 0;) {
    if (pid == worker && !worker_status.has_value()) worker_status = status;
  }
  if (errno != ECHILD || !worker_status.has_value()) return ErrnoError("cannot reap the worker");

  rusage usage = {};
  RETURN_IF_ERROR(Check(getrusage(RUSAGE_CHILDREN, &usage), "cannot read resource use"));
  const auto microseconds = [](timeval time) { return time.tv_sec * 1'000'000 + time.tv_usec; };
  Report report;
  report.mutable_exit()->set_wait_status(*worker_status);
  report.mutable_exit()->set_user_microseconds(microseconds(usage.ru_utime));
  report.mutable_exit()->set_system_microseconds(microseconds(usage.ru_stime));
  report.mutable_exit()->set_peak_memory_bytes(usage.ru_maxrss * 1024);
  return SendMessage(control, report);
}

// Waits until the worker-to-be has its own session, and follows it into its network.
absl::Status JoinWorker(UniqueFd socket, bool host_network) {
  std::vector<UniqueFd> network;
  RETURN_IF_ERROR(ReceiveReport(socket.get(), &network).status());
  if (host_network) return absl::OkStatus();
  if (network.size() != 1) return absl::InternalError("the sandbox has no network namespace");
  return Check(setns(network[0].get(), CLONE_NEWNET), "cannot enter the sandbox's network");
}

absl::Status ReportReady(int control, pid_t worker, std::vector<UniqueFd>& listeners,
                         const std::string& filter) {
  const UniqueFd pidfd(syscall(SYS_pidfd_open, worker, 0));
  RETURN_IF_ERROR(Check(pidfd.get(), "cannot open the worker's pidfd"));
  std::vector<int> fds = {pidfd.get()};
  for (UniqueFd& listener : listeners) fds.push_back(listener.get());
  // Before the report, so that no worker ever runs beside an unfiltered init.
  RETURN_IF_ERROR(InstallFilter(filter));
  return SendMessage(control, Report(), fds);
}

}  // namespace

absl::StatusOr<std::string> CompileInitFilter() {
  return CompileFilter({"brk", "close", "exit_group", "futex", "getrusage", "kill", "mmap",
                        "munmap", "poll", "ppoll", "read", "recvmsg", "restart_syscall", "sendmsg",
                        "wait4"});
}

absl::Status RunInit(int control, std::vector<UniqueFd> public_views, const std::string& filter) {
  RETURN_IF_ERROR(CloseInherited(control, public_views));
  // The broker sends this only once the launcher has written the id maps.
  std::vector<UniqueFd> worker_socket;
  ASSIGN_OR_RETURN(const SandboxSpec spec,
                   ReceiveMessage<SandboxSpec>(control, kMaxControlBytes, &worker_socket));
  if (worker_socket.size() != 1) return absl::InternalError("no socket came for the worker");
  RETURN_IF_ERROR(Check(prctl(PR_SET_DUMPABLE, 0, 0, 0, 0), "cannot make init non-dumpable"));
  RETURN_IF_ERROR(Check(chdir("/"), "cannot enter /"));
  RETURN_IF_ERROR(UnshareNamespaces());
  RETURN_IF_ERROR(EmptyBoundingSet());

  // Forked first, so that it makes the network and loads its filter, a millisecond each, while init
  // builds the root. Switching to that root moves both, and it gets no command before then.
  ASSIGN_OR_RETURN(UniqueFd children, WatchChildren());
  ASSIGN_OR_RETURN(auto pair, SocketPair());
  const pid_t worker = fork();
  RETURN_IF_ERROR(Check(worker, "cannot fork the worker"));
  if (worker == 0) {
    close(control);
    children.Reset();
    public_views.clear();
    pair.first.Reset();
    BecomeWorker(spec, std::move(pair.second), std::move(worker_socket[0]));
  }
  worker_socket.clear();
  pair.second.Reset();

  umask(0);
  ASSIGN_OR_RETURN(std::vector<UniqueFd> listeners, EnterNewRoot(spec, std::move(public_views)));
  RETURN_IF_ERROR(JoinWorker(std::move(pair.first), spec.host_network()));
  RETURN_IF_ERROR(DropCapabilities());
  RETURN_IF_ERROR(ReportReady(control, worker, listeners, filter));
  listeners.clear();
  return KillAllAndReport(control, worker, Supervise(control, children.get(), worker));
}

}  // namespace spawnd::sandbox
