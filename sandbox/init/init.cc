#include "sandbox/init/init.h"

#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>
#include <set>

#include "base/ipc/frame.h"
#include "base/ipc/socket.h"
#include "base/lockdown/lockdown.h"
#include "base/status.h"
#include "sandbox/init/messages/control.h"
#include "sandbox/init/namespaces.h"
#include "sandbox/init/root.h"
#include "sandbox/init/worker/children.h"
#include "sandbox/init/worker/loopback.h"
#include "sandbox/init/worker/mounts.h"
#include "sandbox/init/worker/persistent_init.h"
#include "sandbox/init/worker/worker.h"

namespace spawnd::sandbox {
namespace {

absl::Status CloseInherited(int control, const std::vector<UniqueFd>& public_views) {
  std::set<unsigned> keep = {static_cast<unsigned>(control)};
  for (const UniqueFd& view : public_views) {
    if (view.valid()) keep.insert(view.get());
  }
  return CloseAllBut(std::move(keep));
}

// Returns whether any child is left.
bool Reap(RunningCommand& command, int flags) {
  int status = 0;
  pid_t pid = 0;
  while ((pid = TEMP_FAILURE_RETRY(waitpid(-1, &status, flags | __WALL))) > 0) {
    command.Reaped(pid, status, {});
  }
  return pid == 0 || errno != ECHILD;
}

// Forwards signals and reaps, until the command is over or the broker stops talking.
void Supervise(int control, int children, RunningCommand& command) {
  pollfd events[] = {{control, POLLIN}, {children, POLLIN}};
  while (!command.Over()) {
    const int pause = command.ending() ? RunningCommand::kLookMilliseconds : -1;
    if (TEMP_FAILURE_RETRY(poll(events, 2, pause)) < 0) break;
    if (events[1].revents != 0) {
      signalfd_siginfo ignored;
      if (read(children, &ignored, sizeof(ignored)) < 0) break;
      Reap(command, WNOHANG);
    }
    if (events[0].revents != 0) {
      const auto request = ReceiveMessage<SignalRequest>(control, kMaxControlBytes);
      if (!request.ok()) break;
      command.Signal(*request);
    }
  }
}

absl::Status KillAllAndReport(int control, RunningCommand& command) {
  kill(-1, SIGKILL);
  if (Reap(command, 0)) return ErrnoError("cannot reap the worker");
  ASSIGN_OR_RETURN(const Report report, command.Finish());
  RETURN_IF_ERROR(SendMessage(control, report));
  // Freeing the namespaces takes a processor for a while, so the broker chooses when.
  pollfd closed = {control, POLLRDHUP};
  TEMP_FAILURE_RETRY(poll(&closed, 1, -1));
  return absl::OkStatus();
}

// Gives the worker-to-be its ids, session and network, and tells init. Until then the sandbox is
// not ready.
absl::Status Separate(const SandboxSpec& sandbox, int init) {
  RETURN_IF_ERROR(ChangeUser(sandbox.identity()));
  RETURN_IF_ERROR(Check(setsid(), "cannot start a session"));
  if (sandbox.host_network()) return SendMessage(init, Report());
  ASSIGN_OR_RETURN(const UniqueFd network, UnshareNetwork());
  return SendMessage(init, Report(), {network.get()});
}

[[noreturn]] void BecomeOnlyWorker(const SandboxSpec& sandbox, UniqueFd init, UniqueFd socket,
                                   WorkerNotes& notes) {
  if (const absl::Status separate = Separate(sandbox, init.get()); !separate.ok()) {
    FailWorker(init.get(), separate);
  }
  init.Reset();
  const absl::Status confined =
      Confine(sandbox, sandbox.filter_allows_setup() ? sandbox.filter() : std::string());
  if (!confined.ok()) FailWorker(socket.get(), confined);
  BecomeWorker(sandbox, std::move(socket), notes);
}

// Waits until the worker-to-be has its own session, and follows it into its network.
absl::Status JoinWorker(UniqueFd socket, bool host_network) {
  std::vector<UniqueFd> network;
  const absl::Status told = ReceiveReport(socket.get(), &network).status();
  if (IsClosed(told)) return absl::UnavailableError("the sandbox ended before its worker began");
  RETURN_IF_ERROR(told);
  if (host_network) return absl::OkStatus();
  if (network.size() != 1) return absl::InternalError("the sandbox has no network namespace");
  return Check(setns(network[0].get(), CLONE_NEWNET), "cannot enter the sandbox's network");
}

absl::Status ReportReady(int control, pid_t worker, UniqueFd mounts,
                         std::vector<UniqueFd>& listeners, const std::string& filter) {
  const UniqueFd pidfd(syscall(SYS_pidfd_open, worker, 0));
  RETURN_IF_ERROR(Check(pidfd.get(), "cannot open the worker's pidfd"));
  std::vector<int> fds = {pidfd.get(), mounts.get()};
  for (UniqueFd& listener : listeners) fds.push_back(listener.get());
  // Before the report, so that no worker ever runs beside an unfiltered init.
  RETURN_IF_ERROR(InstallFilter(filter));
  return SendMessage(control, Report(), fds);
}

absl::Status RunPersistent(int control, const SandboxSpec& spec,
                           std::vector<UniqueFd> public_views) {
  if (!spec.host_network()) RETURN_IF_ERROR(UnshareNetwork().status());
  const mode_t workers_mask = umask(0);
  ASSIGN_OR_RETURN(std::vector<UniqueFd> listeners, EnterNewRoot(spec, std::move(public_views)));
  umask(workers_mask);
  return ServeCommands(control, spec, std::move(listeners));
}

}  // namespace

absl::StatusOr<std::string> CompileInitFilter() {
  return CompileFilter({"brk", "close", "exit_group", "futex", "getrusage", "kill", "mmap",
                        "munmap", "poll", "ppoll", "read", "recvmsg", "restart_syscall", "sendmsg",
                        "wait4", "waitid",
                        // To see in /proc whether leftover processes are at work.
                        "clock_gettime", "fcntl", "fstat", "getdents64", "getpgid", "newfstatat",
                        "openat", "openat2", "readlinkat"});
}

absl::Status RunInit(int control, std::vector<UniqueFd> public_views, const std::string& filter) {
  RETURN_IF_ERROR(CloseInherited(control, public_views));
  // The broker sends this only once the launcher has written the id maps.
  std::vector<UniqueFd> worker_socket;
  ASSIGN_OR_RETURN(const SandboxSpec spec,
                   ReceiveMessage<SandboxSpec>(control, kMaxControlBytes, &worker_socket));
  RETURN_IF_ERROR(Check(prctl(PR_SET_DUMPABLE, 0, 0, 0, 0), "cannot make init non-dumpable"));
  RETURN_IF_ERROR(Check(chdir("/"), "cannot enter /"));
  RETURN_IF_ERROR(UnshareNamespaces());
  RETURN_IF_ERROR(SpreadPids());
  RETURN_IF_ERROR(EmptyBoundingSet());
  if (!spec.persistent_filter().empty())
    return RunPersistent(control, spec, std::move(public_views));
  if (worker_socket.size() != 1) return absl::InternalError("no socket came for the worker");

  // Forked first, so that it makes the network and loads its filter, a millisecond each, while init
  // builds the root. Switching to that root moves both, and it gets no command before then.
  ASSIGN_OR_RETURN(UniqueFd children, WatchChildren());
  ASSIGN_OR_RETURN(auto pair, SocketPair());
  ASSIGN_OR_RETURN(RunningCommand command, RunningCommand::Make(/*alone=*/true));
  const pid_t worker = command.Fork();
  RETURN_IF_ERROR(Check(worker, "cannot fork the worker"));
  if (worker == 0) {
    close(control);
    children.Reset();
    public_views.clear();
    pair.first.Reset();
    BecomeOnlyWorker(spec, std::move(pair.second), std::move(worker_socket[0]), command.notes());
  }
  worker_socket.clear();
  pair.second.Reset();

  ASSIGN_OR_RETURN(UniqueFd mounts, OpenMountNamespace());
  umask(0);
  ASSIGN_OR_RETURN(std::vector<UniqueFd> listeners, EnterNewRoot(spec, std::move(public_views)));
  RETURN_IF_ERROR(JoinWorker(std::move(pair.first), spec.host_network()));
  RETURN_IF_ERROR(ListenOnLoopback(spec, listeners));
  RETURN_IF_ERROR(DropCapabilities());
  RETURN_IF_ERROR(ReportReady(control, worker, std::move(mounts), listeners, filter));
  listeners.clear();
  Supervise(control, children.get(), command);
  return KillAllAndReport(control, command);
}

}  // namespace spawnd::sandbox
