#include "sandbox/init/worker/worker.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include <csignal>

#include "base/files.h"
#include "base/ipc/frame.h"
#include "base/lockdown/lockdown.h"
#include "base/paths.h"
#include "base/status.h"
#include "sandbox/init/messages/control.h"
#include "sandbox/init/worker/exec.h"
#include "sandbox/init/worker/mounts.h"
#include "sandbox/init/worker/streams.h"
#include "sandbox/init/worker/targets.h"

namespace spawnd::sandbox {
namespace {

constexpr int kCannotRun = 127;

absl::Status BlockOnly(std::initializer_list<int> numbers) {
  sigset_t blocked;
  sigemptyset(&blocked);
  for (const int number : numbers) sigaddset(&blocked, number);
  return Check(sigprocmask(SIG_SETMASK, &blocked, nullptr), "cannot set the signal mask");
}

absl::Status ResetSignals() {
  // The bare call, because the C library guards two signals that its posix_spawn leaves ignored.
  // All zeroes is SIG_DFL, whatever the layout of the kernel's structure.
  const uint64_t default_action[4] = {};
  for (int number = 1; number < NSIG; ++number) {
    if (number == SIGKILL || number == SIGSTOP) continue;
    RETURN_IF_ERROR(
        Check(syscall(SYS_rt_sigaction, number, default_action, nullptr, sizeof(uint64_t)),
              "cannot reset a signal"));
  }
  return BlockOnly({});
}

absl::Status EnterDirectory(const std::string& path) {
  const absl::StatusOr<UniqueFd> directory = OpenNoLinks(AT_FDCWD, path, O_PATH | O_DIRECTORY);
  if (directory.ok()) return Check(fchdir(directory->get()), "cannot enter ", path);
  return absl::FailedPreconditionError(absl::StrCat(
      "cannot enter the working directory in the sandbox: ", directory.status().message(),
      ". Name one that the sandbox has, with no link in its path."));
}

absl::Status SetLimits(const SandboxSpec& sandbox, rlim_t mark) {
  RETURN_IF_ERROR(ForbidCoreDumps());
  if (const rlimit locks = {mark, mark}; mark != 0) {
    RETURN_IF_ERROR(Check(setrlimit(RLIMIT_LOCKS, &locks), "cannot mark the command's processes"));
  }
  if (sandbox.processes() != 0) {
    rlimit most = {};
    RETURN_IF_ERROR(Check(getrlimit(RLIMIT_NPROC, &most), "cannot read the limit on processes"));
    most.rlim_cur = most.rlim_max = std::min<rlim_t>(most.rlim_max, sandbox.processes());
    RETURN_IF_ERROR(Check(setrlimit(RLIMIT_NPROC, &most), "cannot limit processes"));
  }
  const rlimit files = {sandbox.open_files_soft(), sandbox.open_files_hard()};
  if (files.rlim_max == 0) return absl::InvalidArgumentError("the limit on open files is not set");
  return Check(setrlimit(RLIMIT_NOFILE, &files), "cannot set the limit on open files");
}

absl::Status WriteHomeFiles(const HomeFiles& files) {
  ASSIGN_OR_RETURN(const UniqueFd root, OpenNoLinks(AT_FDCWD, "/", O_PATH));
  Targets targets(root.get());
  ASSIGN_OR_RETURN(const UniqueFd home, targets.Existing(files.home()));
  RETURN_IF_ERROR(targets.AllowMount(home.get()));
  for (const Step& step : files.steps()) {
    ASSIGN_OR_RETURN(const UniqueFd parent, targets.Directory(Dirname(step.target())));
    ASSIGN_OR_RETURN(const bool in_home, targets.MayCreateIn(parent.get()));
    if (!in_home) return absl::FailedPreconditionError("a file for the home lies in another mount");
    RETURN_IF_ERROR(ReplaceFile(parent.get(), Basename(step.target()), step.file().content(),
                                step.file().mode()));
  }
  return absl::OkStatus();
}

absl::StatusOr<WorkerSpec> AwaitCommand(int socket) {
  ASSIGN_OR_RETURN(WorkerSpec spec, ReceiveMessage<WorkerSpec>(socket, kMaxControlBytes));
  if (!spec.has_home_files()) return spec;
  const mode_t workers_mask = umask(0);
  RETURN_IF_ERROR(WriteHomeFiles(spec.home_files()));
  umask(workers_mask);
  RETURN_IF_ERROR(SendMessage(socket, Report()));
  return ReceiveMessage<WorkerSpec>(socket, kMaxControlBytes);
}

// Passes the terminal's hang-up on, until init kills it.
[[noreturn]] void HoldTerminal(pid_t worker) {
  sigset_t hang_up;
  sigemptyset(&hang_up);
  sigaddset(&hang_up, SIGHUP);
  for (siginfo_t info;;) {
    if (sigwaitinfo(&hang_up, &info) != SIGHUP || info.si_code != SI_KERNEL) continue;
    kill(worker, SIGHUP);
    kill(worker, SIGCONT);
  }
}

// When a session's leader ends, the kernel sends SIGHUP to the terminal's foreground, where the
// worker's helpers are. So the leader stays behind, and this returns in another child of init's.
absl::Status LeaveTerminalHeld(Streams& streams, UniqueFd& socket, WorkerNotes& notes) {
  sigset_t all;
  sigfillset(&all);
  RETURN_IF_ERROR(Check(sigprocmask(SIG_SETMASK, &all, nullptr), "cannot block signals"));
  const pid_t worker = syscall(SYS_clone, CLONE_PARENT | CLONE_PARENT_SETTID | SIGCHLD, nullptr,
                               &notes.worker, nullptr, nullptr);
  if (worker > 0) {
    streams = {};
    socket.Reset();
    HoldTerminal(worker);
  }
  // With no room for a second process, there can be no helper either.
  if (worker < 0) return errno == EAGAIN ? absl::OkStatus() : ErrnoError("cannot fork the worker");
  RETURN_IF_ERROR(Check(setpgid(0, 0), "cannot start a process group"));
  return Check(tcsetpgrp(streams.terminal.get(), getpid()), "cannot take the terminal");
}

absl::Status NoteOutputs(const WorkerSpec& spec, WorkerNotes& notes) {
  for (const int fd : {STDOUT_FILENO, STDERR_FILENO}) {
    const WorkerSpec::Stream kind = fd == STDOUT_FILENO ? spec.output() : spec.error();
    if (kind != WorkerSpec::PIPE && kind != WorkerSpec::TERMINAL) continue;
    ASSIGN_OR_RETURN(const struct stat info, Stat(fd));
    const bool terminal = kind == WorkerSpec::TERMINAL;
    notes.outputs[fd - STDOUT_FILENO] = {terminal, terminal ? minor(info.st_rdev) : info.st_ino};
  }
  return absl::OkStatus();
}

absl::Status Run(const SandboxSpec& sandbox, UniqueFd& socket, WorkerNotes& notes) {
  RETURN_IF_ERROR(ResetSignals());
  ASSIGN_OR_RETURN(const WorkerSpec spec, AwaitCommand(socket.get()));
  RETURN_IF_ERROR(EnterDirectory(spec.cwd()));
  // A failure closes the terminal, and the hang-up must not end this process before it says why.
  if (spec.has_terminal()) RETURN_IF_ERROR(BlockOnly({SIGHUP}));
  ASSIGN_OR_RETURN(Streams streams, OpenStreams(spec));
  if (spec.has_terminal()) {
    RETURN_IF_ERROR(LeaveTerminalHeld(streams, socket, notes));
    streams.terminal.Reset();
    streams.far.emplace_back(syscall(SYS_pidfd_open, getpid(), 0));
    RETURN_IF_ERROR(Check(streams.far.back().get(), "cannot open the worker's pidfd"));
  }
  RETURN_IF_ERROR(SendMessage(socket.get(), Report(), Numbers(streams.far)));
  streams.far.clear();
  RETURN_IF_ERROR(PlaceStreams(std::move(streams.near), socket));
  RETURN_IF_ERROR(NoteOutputs(spec, notes));
  RETURN_IF_ERROR(SetLimits(sandbox, notes.mark));
  // The broker sends this only once the spawn is on record.
  ASSIGN_OR_RETURN(Frame environment, ReceiveFrame(socket.get(), kMaxControlBytes));
  if (spec.has_terminal()) RETURN_IF_ERROR(BlockOnly({}));
  if (!sandbox.filter_allows_setup()) RETURN_IF_ERROR(InstallFilter(sandbox.filter()));
  return Exec({spec.argv().begin(), spec.argv().end()}, environment.bytes);
}

}  // namespace

absl::Status Confine(const SandboxSpec& sandbox, const std::string& filter) {
  RETURN_IF_ERROR(DropCapabilities());
  if (sandbox.host_network()) RETURN_IF_ERROR(ScopeAbstractSockets());
  return filter.empty() ? absl::OkStatus() : InstallFilter(filter);
}

void BecomeWorker(const SandboxSpec& sandbox, UniqueFd socket, WorkerNotes& notes) {
  const absl::Status failure = Run(sandbox, socket, notes);
  FailWorker(socket.get(), failure);
}

void FailWorker(int socket, const absl::Status& why) {
  ReportFailure(socket, why);
  _exit(kCannotRun);
}

}  // namespace spawnd::sandbox
