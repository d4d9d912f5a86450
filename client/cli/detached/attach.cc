// spawnctl attach. Whatever ends it, the worker goes on.

#include <poll.h>
#include <sys/signalfd.h>
#include <termios.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <mutex>
#include <thread>

#include "absl/strings/match.h"
#include "base/daemon/event.h"
#include "base/refusal.h"
#include "base/status.h"
#include "client/cli/broker_access.h"
#include "client/cli/commands.h"
#include "client/cli/console.h"
#include "client/cli/detached/keyboard.h"
#include "client/cli/detached/missing_program.h"
#include "client/cli/detached/sender.h"
#include "client/cli/run/ending.h"
#include "client/cli/run/shared_screen.h"
#include "client/cli/screen/detach_keys.h"

namespace spawnd::cli {
namespace {

// For the broker to take the last input, and for a write of output to finish.
constexpr absl::Duration kLeaveTime = absl::Seconds(2);
// After this long, ESC is the Escape key and not the start of another.
constexpr absl::Duration kEscapeTime = absl::Milliseconds(25);
// By then, a program that answers Ctrl-Z by stopping itself has tried to.
constexpr absl::Duration kSuspendTime = absl::Milliseconds(500);
// A terminal is read far ahead of the worker, to find the detach keys behind a long paste.
constexpr size_t kMostTypedAhead = 16 << 20;

// Those that are ignored, as under nohup, stay so. In line mode, Ctrl-Z stops this job as usual.
sigset_t AttachSignals(bool raw) {
  sigset_t set;
  sigemptyset(&set);
  for (const int number :
       {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGTSTP, SIGWINCH, SIGCONT}) {
    struct sigaction action;
    if (sigaction(number, nullptr, &action) != 0 || action.sa_handler == SIG_IGN) continue;
    if (number != SIGTSTP || raw) sigaddset(&set, number);
  }
  return set;
}

// One `attach`. Its threads use it until the process exits, so it is never destroyed.
class Visit {
 public:
  explicit Visit(const Arguments& arguments) : id_(arguments.operand), flags_(arguments.spawn) {}

  [[noreturn]] void Run(const GlobalOptions& global) {
    if (const absl::Status joined = Join(global); !joined.ok()) _exit(ReportEnding(joined));
    std::thread([this] { ShowOutput(); }).detach();
    while (!ended_.raised() && !leave_code_) Step();
    if (!ended_.raised()) {
      sender_.Leave();
      pollfd entry = {.fd = ended_.fd(), .events = POLLIN};
      PollUntil({&entry, 1}, MonotonicNow() + kLeaveTime).IgnoreError();
    }
    _exit(Finish());
  }

 private:
  absl::Status Join(const GlobalOptions& global) {
    for (const int number : {SIGPIPE, SIGTTIN, SIGXFSZ}) signal(number, SIG_IGN);
    // gRPC's threads must start with these blocked. This one takes them until it has joined, so
    // that a broker which does not answer can be interrupted.
    const sigset_t all = AttachSignals(true);
    sigset_t before;
    pthread_sigmask(SIG_BLOCK, &all, &before);
    absl::Status status;
    std::thread joiner([&] { status = Connect(global); });
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    joiner.join();
    RETURN_IF_ERROR(status);

    raw_ = typed_ && attachment_->has_terminal();
    const sigset_t wanted = AttachSignals(raw_);
    signals_.Reset(signalfd(-1, &wanted, SFD_CLOEXEC | SFD_NONBLOCK));
    RETURN_IF_ERROR(Check(signals_.get(), "cannot watch for signals"));
    pthread_sigmask(SIG_BLOCK, &wanted, nullptr);
    RETURN_IF_ERROR(sender_.Start(*attachment_));
    if (attachment_->has_terminal()) screen_.FollowTerminal(nullptr, /*through_pipe=*/true);
    SyncTerminal();
    return absl::OkStatus();
  }

  absl::Status Connect(const GlobalOptions& global) {
    ASSIGN_OR_RETURN(client_, ConnectToRunning(global));
    hint_.emplace(*client_, id_);
    if (typed_ && on_screen_ && InBackground(STDIN_FILENO)) {
      ASSIGN_OR_RETURN(const Attachment look,
                       client_->Attach(id_, {.mode = AttachOptions::Mode::kInput}));
      // Stops this job until it is in the foreground, so that it does not draw over the shell.
      if (look.has_terminal()) tcdrain(STDIN_FILENO);
      size_ = UserTerminalSize();
    }
    AttachOptions options;
    if (on_screen_) options.screen = size_;
    ASSIGN_OR_RETURN(attachment_, client_->Attach(id_, options));
    return absl::OkStatus();
  }

  void SyncTerminal() {
    in_background_ = typed_ && !keyboard_.Enter(raw_);
    const Terminal size = UserTerminalSize();
    if (!on_screen_ || !attachment_->has_terminal() ||
        (size.rows == size_.rows && size.columns == size_.columns))
      return;
    size_ = size;
    sender_.Resize(size.rows, size.columns);
  }

  // Waits for one round of signals, input and timers.
  void Step() {
    const bool room = sender_.Backlog() <= (typed_ ? kMostTypedAhead : 0);
    pollfd entries[] = {
        {.fd = reading_ && room && !in_background_ ? STDIN_FILENO : -1, .events = POLLIN},
        {.fd = STDOUT_FILENO},
        {.fd = signals_.get(), .events = POLLIN},
        {.fd = sender_.progress_fd(), .events = POLLIN},
        {.fd = ended_.fd(), .events = POLLIN}};
    const absl::Time now = MonotonicNow();
    absl::Time wake = continue_time_;
    if (keys_.in_sequence()) wake = std::min(wake, now + kEscapeTime);
    if (in_background_) wake = std::min(wake, now + absl::Milliseconds(kForegroundPollMs));
    PollUntil(entries, wake).IgnoreError();

    for (signalfd_siginfo info; read(signals_.get(), &info, sizeof(info)) > 0;) {
      const int number = static_cast<int>(info.ssi_signo);
      if (number == SIGWINCH || number == SIGCONT) {
        SyncTerminal();
      } else {
        leave_code_ = kExitSignalBase + number;
      }
    }
    if (entries[1].revents != 0 && !leave_code_) {
      leave_code_ = kExitSignalBase + (on_screen_ ? SIGHUP : SIGPIPE);
    }
    if (leave_code_ || ended_.raised()) return;
    if (in_background_) SyncTerminal();
    if (entries[0].revents != 0) {
      ReadInput();
    } else if (MonotonicNow() >= now + kEscapeTime) {
      sender_.Write(keys_.Flush());
    }
    if (MonotonicNow() >= continue_time_) ContinueWorker();
  }

  void ReadInput() {
    char buffer[64 << 10];
    const ssize_t got = read(STDIN_FILENO, buffer, sizeof(buffer));
    const int error = got < 0 ? errno : 0;
    sent_input_ |= got > 0;
    if (got > 0 && typed_) return Type(absl::string_view(buffer, got));
    if (got > 0) return sender_.Write(std::string(buffer, got));
    if (error == EAGAIN || error == EINTR) return;
    if (typed_ && HungUp(STDIN_FILENO)) {
      leave_code_ = kExitSignalBase + SIGHUP;
    } else if (error == EIO && InBackground(STDIN_FILENO)) {
      in_background_ = true;
    } else if (error != 0) {
      Complain(absl::ErrnoToStatus(error, "cannot read the input").message());
      reading_ = false;
    } else if (flags_.close_input) {
      sender_.CloseInput();
      reading_ = typed_;
    } else if (typed_) {
      Complain(
          "the command's input stays open, unless you attach with --close-stdin. Ctrl-] then d "
          "detaches.");
    } else {
      reading_ = false;
    }
  }

  void Type(absl::string_view typed) {
    std::string keys = keys_.Feed(typed);
    keyboard_.ExpectOneKey(keys_.after_prefix());
    for (const absl::string_view suspend : {"\x1a", "\x1b[122;5u", "\x1b[27;5;122~"}) {
      if (raw_ && absl::StrContains(keys, suspend)) continue_time_ = MonotonicNow() + kSuspendTime;
    }
    sender_.Write(std::move(keys));
    if (keys_.detached()) leave_code_ = 0;
  }

  // The worker has no shell to return to. One that gave up its screen at Ctrl-Z awaits SIGCONT.
  void ContinueWorker() {
    continue_time_ = absl::InfiniteFuture();
    std::thread([this] { client_->Signal(id_, SIGCONT, true).IgnoreError(); }).detach();
  }

  // Without an output it still reads to the call's end, by which its input has been passed on.
  void ShowOutput() {
    for (bool showing = true;;) {
      const absl::StatusOr<std::optional<Attachment::Event>> event = attachment_->Next();
      const std::lock_guard lock(output_mutex_);
      failure_ = event.status();
      if (!event.ok() || !*event) break;
      if (const auto* exit = std::get_if<Exit>(&**event)) exit_ = *exit;
      screen_.TellAny(**event);
      const auto* chunk = std::get_if<Chunk>(&**event);
      if (chunk == nullptr || !showing) continue;
      showing = Show(*chunk);
      if (!showing) sender_.Leave();
    }
    ended_.Raise();
  }

  bool Show(const Chunk& chunk) {
    if (!chunk.is_error) screen_.Observe(chunk.bytes);
    if (screen_.Write(chunk.is_error ? STDERR_FILENO : STDOUT_FILENO, chunk.bytes)) return true;
    if (errno == EPIPE || errno == EIO) {
      lost_output_ = errno == EPIPE ? SIGPIPE : SIGHUP;
    } else {
      write_failure_ = ErrnoError("cannot write the command's output");
    }
    return false;
  }

  // Puts the terminal back, says how the visit ended, and returns the exit code.
  int Finish() {
    const bool in_order = ended_.raised();
    // Never unlocked. If it cannot be had, the output is stuck, and a message would be too.
    const bool quiet = output_mutex_.try_lock_until(std::chrono::system_clock::now() +
                                                    absl::ToChronoSeconds(kLeaveTime));
    if (quiet) screen_.Finish(true);
    keyboard_.Leave();
    if (!quiet) return leave_code_.value_or(kExitRunFailed);
    Complain(write_failure_.message());
    if (exit_) {
      const int code = ReportEnding(*exit_);
      hint_->PrintFor(code);
      // Otherwise the output is still there for another try.
      if (write_failure_.ok() && lost_output_ == 0) client_->Wait(id_).IgnoreError();
      return code == 0 && !write_failure_.ok() ? kExitRunFailed : code;
    }
    if (RefusalReason(failure_) == reason::kTakenOver.name) {
      Complain(absl::StrCat("detached from ", id_, ": another attach has taken over"));
      return kExitRunFailed;
    }
    if (!failure_.ok()) return ReportEnding(failure_);
    if (!in_order && sent_input_)
      Complain("the command is not reading its input, and may not get the last of it");
    if (isatty(STDERR_FILENO) == 1) {
      Complain(absl::StrCat("detached. To return: spawnctl attach ", id_));
    }
    return leave_code_.value_or(lost_output_ != 0 ? kExitSignalBase + lost_output_
                                                  : kExitRunFailed);
  }

  const std::string id_;
  const SpawnFlags flags_;
  const bool typed_ = !flags_.no_input && isatty(STDIN_FILENO) == 1;
  const bool on_screen_ = isatty(STDOUT_FILENO) == 1;
  std::optional<Client> client_;
  std::optional<MissingProgramHint> hint_;
  std::optional<Attachment> attachment_;
  SharedScreen screen_;
  Event ended_;  // The call has ended.

  // The main thread's.
  UniqueFd signals_;
  Sender sender_;
  Keyboard keyboard_;
  DetachKeys keys_;
  Terminal size_ = UserTerminalSize();
  bool raw_ = false;
  bool reading_ = !flags_.no_input;
  bool sent_input_ = false;
  bool in_background_ = false;
  absl::Time continue_time_ = absl::InfiniteFuture();
  std::optional<int> leave_code_;

  std::timed_mutex output_mutex_;  // Guards writing the worker's output, and the rest.
  std::optional<Exit> exit_;
  absl::Status failure_;
  absl::Status write_failure_;
  int lost_output_ = 0;  // The signal that would have told of it.
};

}  // namespace

int AttachCommand(const Arguments& arguments) { Visit(arguments).Run(arguments.global); }

}  // namespace spawnd::cli
