#include "broker/sandboxes/ssh/job.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <termios.h>

#include <csignal>
#include <cstring>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/daemon/thread.h"
#include "base/ipc/socket.h"
#include "base/text.h"
#include "broker/sandboxes/ssh/output.h"
#include "broker/sandboxes/ssh/scripts.h"
#include "policy/plan/backends/backend.h"

namespace spawnd::broker::ssh {
namespace {

using sandbox::WorkerSpec;

constexpr int kMaxAttempts = 10;
constexpr absl::Duration kKillLimit = absl::Seconds(4);

// Only a process whose terminal it is hears of a new size. This one tells ssh, until its input
// ends.
constexpr char kResizer[] =
    R"(trap 'again=1; kill -s WINCH -- "-$2"' WINCH; : <"$1"; echo "$0 ready"
while again=; read -r line || [ "$again" ]; do :; done)";

// No other number is safe to give to kill.
bool ParsePid(absl::string_view text, pid_t& pid) {
  return absl::SimpleAtoi(text, &pid) && pid > 1;
}

// A remote shell that waits for its script, and the streams that lead to it.
struct Session {
  Place place;
  std::string tag = "spawnd-" + RandomHex(8);
  sandbox::Worker ends;
  std::array<UniqueFd, 3> far;  // Copies of what ssh has. A terminal is the second.
  Process resizer;
  UniqueFd resizer_line;
  pid_t group = 0;
  pid_t witness = 0;

  int socket() const { return place.socket->get(); }
  int input() const { return (ends.terminal.valid() ? ends.terminal : ends.input).get(); }
  int output() const { return (ends.terminal.valid() ? ends.terminal : ends.output).get(); }

  absl::Status MakePipes() {
    UniqueFd* near[] = {&ends.input, &ends.output, &ends.error};
    for (int i = 0; i < 3; ++i) {
      int pipe[2];
      RETURN_IF_ERROR(Check(pipe2(pipe, O_CLOEXEC), "cannot create a pipe"));
      near[i]->Reset(pipe[i == 0 ? 1 : 0]);
      far[i].Reset(pipe[i == 0 ? 0 : 1]);
    }
    return absl::OkStatus();
  }

  // This one only carries bytes. The remote one echoes, edits and sends signals.
  absl::Status MakeTerminal(const WorkerSpec::Terminal& size, const Patience& patience) {
    constexpr int kFlags = O_RDWR | O_NOCTTY | O_CLOEXEC;
    constexpr char kFailure[] = "cannot open a terminal";
    ends.terminal.Reset(open("/dev/ptmx", kFlags));
    const int master = ends.terminal.get();
    char name[64];
    if (master < 0 || unlockpt(master) != 0 || ptsname_r(master, name, sizeof(name)) != 0) {
      return ErrnoError(kFailure);
    }
    far[1].Reset(ioctl(master, TIOCGPTPEER, kFlags));
    termios modes = {};
    RETURN_IF_ERROR(Check(tcgetattr(far[1].get(), &modes), kFailure));
    cfmakeraw(&modes);
    modes.c_iflag |= IUTF8;
    RETURN_IF_ERROR(Check(tcsetattr(far[1].get(), TCSANOW, &modes), kFailure));
    const winsize window = {static_cast<uint16_t>(size.rows()),
                            static_cast<uint16_t>(size.columns())};
    RETURN_IF_ERROR(Check(ioctl(master, TIOCSWINSZ, &window), kFailure));

    ASSIGN_OR_RETURN(auto line, SocketPair());
    ASSIGN_OR_RETURN(resizer, Process::Start({.argv = {"/bin/sh", "-c", kResizer, tag, name,
                                                       absl::StrCat(place.connection->group())},
                                              .fds = {line.second.get(), line.second.get(), -1}}));
    line.second.Reset();
    resizer_line = std::move(line.first);
    return ReadTagged(resizer_line.get(), tag, socket(), patience).status();
  }

  absl::Status Open(const WorkerSpec::Terminal* terminal, bool agent, const Patience& patience) {
    const bool pipes = terminal == nullptr;
    RETURN_IF_ERROR(pipes ? MakePipes() : MakeTerminal(*terminal, patience));
    const std::array streams = {far[pipes ? 0 : 1].get(), far[1].get(), far[pipes ? 2 : 1].get()};
    RETURN_IF_ERROR(
        OpenSession(socket(), {JobCommand(tag, !pipes), streams, !pipes, agent}, patience));
    far[0].Reset();
    ASSIGN_OR_RETURN(const std::string line, ReadTagged(output(), tag, socket(), patience));
    if (pipes) RETURN_IF_ERROR(ReadTagged(ends.error.get(), tag, socket(), patience).status());
    const std::pair<absl::string_view, absl::string_view> ids = absl::StrSplit(line, ' ');
    if (!ParsePid(ids.first, group) || !ParsePid(ids.second, witness)) {
      return absl::InternalError("its shell gave no process id");
    }
    return place.connection->Order(absl::StrCat("keep ", group));
  }
};

class SshJob final : public Job {
 public:
  SshJob(const policy::SpawnPlan& plan, FindPlace find_place)
      : plan_(plan), find_place_(std::move(find_place)) {}

  ~SshJob() override {
    Kill();
    if (watcher_.joinable()) watcher_.join();
    if (session_ == nullptr || started_) return;
    session_->place.connection->Order(absl::StrCat("kill KILL -", session_->group)).IgnoreError();
    shutdown(session_->socket(), SHUT_RDWR);
  }

  // Nothing of the request has been sent yet, so it is safe to try again.
  absl::Status Connect(const WorkerSpec::Terminal* terminal, const Patience& patience) {
    const bool agent = plan_.access.profile.ssh_agent.mode != policy::SshAgent::Mode::kOff;
    for (int attempt = 1;; ++attempt) {
      auto session = std::make_unique<Session>();
      ASSIGN_OR_RETURN(session->place, find_place_(patience));
      absl::Status opened = session->Open(terminal, agent, patience);
      if (opened.ok()) {
        session_ = std::move(session);
        return opened;
      }
      shutdown(session->socket(), SHUT_RDWR);
      Connection& connection = *session->place.connection;
      const bool again = absl::IsResourceExhausted(opened)
                             ? connection.LimitSessions() || attempt == 1
                             : absl::IsUnavailable(opened) && (attempt == 1 || !connection.Alive());
      if (!again || attempt == kMaxAttempts) return opened;
    }
  }

  bool Ready() const override {
    if (session_ == nullptr) return false;
    pollfd ended = {session_->socket(), POLLIN};
    return session_->place.connection->Alive() && poll(&ended, 1, 0) == 0;
  }

  absl::StatusOr<sandbox::Worker> Run(const WorkerSpec& spec, const Secret& environment) override {
    const absl::Status status = Start(spec, environment);
    if (!status.ok()) return SessionFailure(plan_, status);
    sandbox::Worker worker = std::move(session_->ends);
    if (spec.input() != WorkerSpec::PIPE) worker.input.Reset();
    if (spec.output() != WorkerSpec::PIPE) worker.output.Reset();
    if (spec.error() != WorkerSpec::PIPE) worker.error.Reset();
    if (no_errors_.valid()) worker.error = std::move(no_errors_);
    return worker;
  }

  absl::Status Signal(int signal, bool process_group) override {
    if (started_ && signal == SIGKILL && process_group) {
      Kill();
      if (!reaped_) return absl::OkStatus();
      // What is left of it in a named sandbox.
      Connection& connection = *session_->place.connection;
      RETURN_IF_ERROR(connection.Order(absl::StrCat("kill KILL -", pid_)));
      return connection.Order(absl::StrCat("kill KILL -", session_->group));
    }
    if (!started_ || reaped_) return absl::FailedPreconditionError("the worker is not running");
    // Numbers differ between systems. A worker such as an interactive shell makes its own group.
    const char* name = signal == SIGIO ? "IO" : sigabbrev_np(signal);
    return session_->place.connection->Order(absl::StrCat(
        "kill ", name != nullptr ? name : absl::StrCat(signal), " ",
        process_group ? absl::StrCat("-", pid_, " -", session_->group) : absl::StrCat(pid_)));
  }

  void Kill() override { killed_.Raise(); }
  int exit_fd() const override { return ended_.fd(); }

  absl::StatusOr<sandbox::WorkerExit> Wait() override {
    if (watcher_.joinable()) watcher_.join();
    RETURN_IF_ERROR(outcome_.status());
    return sandbox::WorkerExit{.wait_status = *outcome_};
  }

 private:
  absl::Status Start(const WorkerSpec& spec, const Secret& environment) {
    if (killed_.fd() < 0 || ended_.fd() < 0) return absl::UnavailableError("too many open files");
    const Patience patience = {MonotonicNow() + kStartLimit, {&killed_}};
    if (spec.has_terminal() &&
        (spec.input() == WorkerSpec::PIPE || spec.output() == WorkerSpec::PIPE)) {
      return Refuse(reason::kCannotEnforce,
                    "ssh cannot give a command both a terminal and a pipe for input or output. Ask "
                    "for only one of them.");
    }
    if (spec.has_terminal() && spec.error() == WorkerSpec::PIPE) {
      // As with `ssh -t`, errors go to the terminal.
      int pipe[2];
      RETURN_IF_ERROR(Check(pipe2(pipe, O_CLOEXEC), "cannot create a pipe"));
      no_errors_.Reset(pipe[0]);
      close(pipe[1]);
    }
    if (session_ == nullptr) {
      RETURN_IF_ERROR(Connect(spec.has_terminal() ? &spec.terminal() : nullptr, patience));
    }
    const Session& session = *session_;
    ASSIGN_OR_RETURN(const Secret script, StartScript(session.tag, plan_, spec, environment));
    RETURN_IF_ERROR(SetNonBlocking(session.input(), true));
    RETURN_IF_ERROR(WriteTo(session.input(), script.Reveal(), session.socket(), patience));
    RETURN_IF_ERROR(SetNonBlocking(session.input(), false));
    ASSIGN_OR_RETURN(const std::string line,
                     ReadTagged(session.output(), session.tag, session.socket(), patience));
    absl::string_view answer = line;
    if (!absl::ConsumePrefix(&answer, "started ") || !ParsePid(answer, pid_)) return Refusal(line);
    RETURN_IF_ERROR(session.place.connection->Order(absl::StrCat("keep ", pid_)));
    ASSIGN_OR_RETURN(watcher_, StartThread([this] {
                       outcome_ = Watch();
                       for (UniqueFd& fd : session_->far) fd.Reset();
                       ended_.Raise();
                     }));
    started_ = true;
    return absl::OkStatus();
  }

  absl::Status Refusal(absl::string_view answer) const {
    const std::string target = policy::BackendTarget(plan_.access);
    if (answer == "missing") return Refuse(reason::kCommandNotFound, "no such command on ", target);
    if (answer == "unrunnable") {
      return Refuse(reason::kCommandNotExecutable, "cannot be run: Permission denied");
    }
    if (answer == "interpreter") {
      return Refuse(reason::kCommandNotExecutable,
                    "the file exists, but its interpreter is missing on ", target);
    }
    if (answer == "directory") {
      return Refuse(reason::kBackendUnavailable, "cannot enter ", Printable(plan_.cwd), " on ",
                    target, ". Create it, or correct backend.cwd.");
    }
    if (answer == "agent") {
      return Refuse(reason::kBackendUnavailable, target,
                    " does not let an agent be forwarded. Set AllowAgentForwarding in its sshd, or "
                    "turn ssh_agent off.");
    }
    if (absl::ConsumePrefix(&answer, "variable ")) {
      return Refuse(reason::kCannotEnforce, "the shell on ", target, " keeps the variable ",
                    Quoted(answer), " for itself. Use another name, or put it in env.unset.");
    }
    return absl::InternalError("its shell gave an unknown answer");
  }

  // Returns the wait status.
  absl::StatusOr<int> Watch() {
    Connection& connection = *session_->place.connection;
    const Patience running = {absl::InfiniteFuture(), {&killed_, &connection.closed()}};
    pollfd fds[] = {{session_->socket(), POLLIN},
                    {session_->resizer_line.valid() ? session_->far[1].get() : -1, 0}};
    while (running.Await(fds).ok() && fds[0].revents == 0) {
      // The caller has closed the terminal.
      connection.Order(absl::StrCat("kill HUP -", pid_, " -", session_->group)).IgnoreError();
      fds[1].fd = -1;
    }
    // With no code, it is killed below, or was with its whole group.
    const int code = fds[0].revents != 0 ? ReadExitCode(session_->socket()).value_or(-1) : -1;
    reaped_ = true;
    std::string victims = code > 128 ? absl::StrCat(session_->witness) : "none";
    if (plan_.sandbox.empty() || code < 0)
      absl::StrAppend(&victims, " ", session_->group, " ", pid_);
    const absl::StatusOr<bool> signalled = connection.End(
        victims, killed_.raised() ? Patience{MonotonicNow() + kKillLimit}
                                  : Patience{MonotonicNow() + kStartLimit, {&killed_}});
    // A stalled link is no reason to end the connection's other commands.
    if (!signalled.ok() && killed_.raised() && connection.Alive()) return SIGKILL;
    if (!signalled.ok()) {
      connection.Close();
      return signalled.status();
    }
    RETURN_IF_ERROR(AwaitOutput(connection, session_->socket(), session_->far, killed_));
    if (code < 0) return SIGKILL;
    return *signalled && code - 128 < NSIG ? code - 128 : W_EXITCODE(code, 0);
  }

  const policy::SpawnPlan& plan_;
  const FindPlace find_place_;
  std::unique_ptr<Session> session_;
  UniqueFd no_errors_;
  pid_t pid_ = 0;
  std::atomic<bool> started_ = false;
  std::atomic<bool> reaped_ = false;
  Event killed_;
  Event ended_;
  absl::StatusOr<int> outcome_ = absl::FailedPreconditionError("the worker did not start");
  std::thread watcher_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Job>> NewJob(const policy::SpawnPlan& plan, bool terminal,
                                            FindPlace find_place, const Patience& patience) {
  auto job = std::make_unique<SshJob>(plan, std::move(find_place));
  if (!terminal) {
    const absl::Status connected = job->Connect(nullptr, patience);
    if (!connected.ok()) return SessionFailure(plan, connected);
  }
  return job;
}

}  // namespace spawnd::broker::ssh
