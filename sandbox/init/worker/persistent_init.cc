#include "sandbox/init/worker/persistent_init.h"

#include <poll.h>
#include <sys/wait.h>

#include <cstring>
#include <list>

#include "base/ipc/frame.h"
#include "base/ipc/socket.h"
#include "base/refusal.h"
#include "sandbox/init/messages/control.h"
#include "sandbox/init/worker/children.h"
#include "sandbox/init/worker/loopback.h"
#include "sandbox/init/worker/mounts.h"
#include "sandbox/init/worker/worker.h"

namespace spawnd::sandbox {
namespace {

class PersistentInit {
 public:
  PersistentInit(int control, const SandboxSpec& spec, UniqueFd children, UniqueFd source)
      : control_(control),
        spec_(spec),
        children_(std::move(children)),
        source_(std::move(source)) {}

  absl::Status Run() {
    absl::Status status;
    while (status.ok() && last_ == nullptr) status = Step();
    kill(-1, SIGKILL);
    Reap(0);
    if (last_ != nullptr) return Finish(*last_);
    return IsClosed(status) ? absl::OkStatus() : status;
  }

 private:
  struct Command {
    RunningCommand run;
    UniqueFd socket;
    bool last;
    bool killed = false;
    bool over = false;
  };

  absl::Status Step() {
    std::vector<pollfd> events = {
        {control_, POLLIN}, {children_.get(), POLLIN}, {source_.get(), POLLIN}};
    int pause = -1;
    for (const Command& command : commands_) {
      events.push_back({command.killed ? -1 : command.socket.get(), POLLIN});
      if (command.run.ending() && !command.over) pause = RunningCommand::kLookMilliseconds;
    }
    RETURN_IF_ERROR(
        Check(TEMP_FAILURE_RETRY(poll(events.data(), events.size(), pause)), "init cannot wait"));
    if (events[2].revents != 0 && !HandOutSockets(source_.get()).ok()) source_.Reset();
    if (events[1].revents != 0) {
      signalfd_siginfo ignored;
      RETURN_IF_ERROR(Check(read(children_.get(), &ignored, sizeof(ignored)), "init cannot read"));
      Reap(WNOHANG);
    }
    auto event = events.begin() + 3;
    for (Command& command : commands_) {
      if ((event++)->revents != 0) Obey(command);
      if (command.over || !command.run.Over()) continue;
      command.over = true;
      if (command.last) {
        last_ = &command;
        return absl::OkStatus();
      }
      Finish(command).IgnoreError();
    }
    commands_.remove_if([](const Command& command) { return command.killed && command.over; });
    return events[0].revents != 0 ? Fork() : absl::OkStatus();
  }

  static void Obey(Command& command) {
    const auto request = ReceiveMessage<SignalRequest>(command.socket.get(), kMaxControlBytes);
    if (request.ok()) return command.run.Signal(*request);
    command.killed = true;
    if (command.over) return;
    command.run.Kill();
    SendMessage(command.socket.get(), Report()).IgnoreError();
  }

  void Reap(int flags) {
    int status = 0;
    rusage usage = {};
    for (pid_t pid; (pid = TEMP_FAILURE_RETRY(wait4(-1, &status, flags | __WALL, &usage))) > 0;) {
      for (Command& command : commands_) command.run.Reaped(pid, status, usage);
    }
  }

  absl::Status Finish(Command& command) const {
    std::set<pid_t> others;
    for (const Command& other : commands_) {
      if (!other.over) others.insert({other.run.notes().session, other.run.notes().worker});
    }
    ASSIGN_OR_RETURN(const Report report, command.run.Finish(others));
    return SendMessage(command.socket.get(), report);
  }

  absl::Status Fork() {
    std::vector<UniqueFd> sockets;
    ASSIGN_OR_RETURN(const ForkRequest request,
                     ReceiveMessage<ForkRequest>(control_, kMaxControlBytes, &sockets));
    if (request.terminate()) {
      for (const int signal : {SIGTERM, SIGCONT}) kill(-1, signal);
      return absl::OkStatus();
    }
    if (sockets.size() != 2) return absl::InternalError("a command came without its sockets");
    absl::StatusOr<RunningCommand> run = RunningCommand::Make(request.last());
    const pid_t pid = run.ok() ? run->Fork() : -1;
    if (pid == 0) StartWorker(std::move(sockets[1]), run->notes());
    const UniqueFd pidfd(pid < 0 ? -1 : syscall(SYS_pidfd_open, pid, 0));
    if (!pidfd.valid()) {
      ReportFailure(sockets[0].get(),
                    Refuse(reason::kLimitExceeded, "the sandbox cannot start a process: ",
                           strerror(errno), ". Stop it, or raise its limits."));
      return absl::OkStatus();
    }
    // After a failure report the broker closes the worker's socket, and the worker-to-be exits.
    const absl::Status sent = SendMessage(sockets[0].get(), Report(), {pidfd.get()});
    if (!sent.ok()) ReportFailure(sockets[0].get(), sent);
    commands_.push_back({*std::move(run), std::move(sockets[0]), request.last()});
    return absl::OkStatus();
  }

  [[noreturn]] void StartWorker(UniqueFd socket, WorkerNotes& notes) const {
    absl::Status status = CloseAllBut({static_cast<unsigned>(socket.get())});
    if (status.ok()) status = Check(setsid(), "cannot start a session");
    if (!status.ok()) FailWorker(socket.get(), status);
    BecomeWorker(spec_, std::move(socket), notes);
  }

  const int control_;
  const SandboxSpec& spec_;
  const UniqueFd children_;
  UniqueFd source_;
  std::list<Command> commands_;
  Command* last_ = nullptr;  // Once it is over.
};

}  // namespace

absl::Status ServeCommands(int control, const SandboxSpec& spec, std::vector<UniqueFd> listeners) {
  if (spec.persistent_filter().empty()) return absl::InternalError("the sandbox has no filter");
  ASSIGN_OR_RETURN(UniqueFd children, WatchChildren());
  RETURN_IF_ERROR(ListenOnLoopback(spec, listeners));
  UniqueFd source;
  for (int i = 0; i < spec.listen_size(); ++i) {
    if (spec.listen(i) != kSocketSource) continue;
    ASSIGN_OR_RETURN(std::tie(source, listeners[i]), SocketPair());
  }
  ASSIGN_OR_RETURN(UniqueFd mounts, OpenMountNamespace());
  listeners.insert(listeners.begin(), std::move(mounts));
  RETURN_IF_ERROR(Confine(spec, spec.persistent_filter()));
  RETURN_IF_ERROR(SendMessage(control, Report(), Numbers(listeners)));
  listeners.clear();
  return PersistentInit(control, spec, std::move(children), std::move(source)).Run();
}

}  // namespace spawnd::sandbox
