#include "client/cli/signal_forwarder.h"

#include <poll.h>
#include <sys/signalfd.h>

#include <csignal>
#include <thread>

#include "absl/time/clock.h"
#include "base/status.h"
#include "client/cli/arguments.h"

namespace spawnd::cli {
namespace {

// How long a signal that asks to end the command waits for a worker that could handle it.
constexpr absl::Duration kGrace = absl::Milliseconds(250);

bool AsksToEnd(int number) {
  return number == SIGHUP || number == SIGINT || number == SIGQUIT || number == SIGTERM;
}

// Wakes the forwarder's own thread. It is harmless, and passed on only when another process sent
// it.
constexpr int kWakeSignal = SIGURG;

sigset_t ForwardedSignals() {
  sigset_t set;
  sigfillset(&set);
  // These are about this process itself.
  for (const int number : {SIGBUS, SIGCHLD, SIGFPE, SIGILL, SIGPIPE, SIGSEGV, SIGSYS, SIGTRAP,
                           SIGTTIN, SIGTTOU, SIGXFSZ}) {
    sigdelset(&set, number);
  }
  // The program would have ignored these too, as under nohup.
  for (const int number : {SIGHUP, SIGINT, SIGQUIT, SIGTSTP}) {
    struct sigaction action;
    if (sigaction(number, nullptr, &action) == 0 && action.sa_handler == SIG_IGN) {
      sigdelset(&set, number);
    }
  }
  return set;
}

// Stops as SIGTSTP would have, so that the shell reports the same. Returns when continued.
void StopSelf() {
  sigset_t stop;
  sigemptyset(&stop);
  sigaddset(&stop, SIGTSTP);
  raise(SIGTSTP);
  pthread_sigmask(SIG_UNBLOCK, &stop, nullptr);
  pthread_sigmask(SIG_BLOCK, &stop, nullptr);
}

}  // namespace

absl::Status SignalForwarder::Start(std::function<void(int)> quit) {
  quit_ = std::move(quit);
  // The relay gets an error in place of each of these.
  for (const int number : {SIGPIPE, SIGTTIN, SIGXFSZ}) signal(number, SIG_IGN);
  const sigset_t forwarded = ForwardedSignals();
  signals_.Reset(signalfd(-1, &forwarded, SFD_CLOEXEC | SFD_NONBLOCK));
  RETURN_IF_ERROR(Check(signals_.get(), "cannot watch for signals"));
  pthread_sigmask(SIG_BLOCK, &forwarded, nullptr);
  std::thread([this] { Loop(); }).detach();
  return absl::OkStatus();
}

void SignalForwarder::Attach(Worker& worker, bool raw_mode) {
  const std::lock_guard lock(mutex_);
  worker_ = &worker;
  wants_raw_ = raw_mode;
  quit_time_ = absl::InfiniteFuture();
  SyncTerminal();
  for (const Received& signal : std::exchange(held_, {})) Forward(signal);
  if (awaits_foreground_) kill(getpid(), kWakeSignal);
}

void SignalForwarder::Detach() {
  const std::lock_guard lock(mutex_);
  worker_ = nullptr;
}

void SignalForwarder::RestoreTerminal() {
  const std::lock_guard lock(mutex_);
  wants_raw_ = false;
  raw_mode_.Leave();
}

void SignalForwarder::CloseWorkerTerminal() {
  const std::lock_guard lock(mutex_);
  if (worker_ != nullptr) worker_->terminal_fd().Reset();
}

void SignalForwarder::Loop() {
  while (true) {
    pollfd entry = {.fd = signals_.get(), .events = POLLIN};
    poll(&entry, 1, PollTimeoutMs());
    const std::lock_guard lock(mutex_);
    for (signalfd_siginfo info; read(signals_.get(), &info, sizeof(info)) > 0;) {
      const Received signal = {static_cast<int>(info.ssi_signo), info.ssi_code == SI_KERNEL};
      if (signal.number == kWakeSignal && std::cmp_equal(info.ssi_pid, getpid())) continue;
      if (signal.number == SIGTSTP) {
        Suspend();
      } else if (worker_ != nullptr) {
        Forward(signal);
      } else {
        Hold(signal);
      }
    }
    if (awaits_foreground_) SyncTerminal();
    if (absl::Now() >= quit_time_) {
      raw_mode_.Leave();
      quit_(kExitSignalBase + quit_signal_);
    }
  }
}

int SignalForwarder::PollTimeoutMs() {
  const std::lock_guard lock(mutex_);
  return awaits_foreground_ || quit_time_ != absl::InfiniteFuture() ? kForegroundPollMs : -1;
}

void SignalForwarder::Hold(const Received& signal) {
  held_.push_back(signal);
  if (AsksToEnd(signal.number) && quit_time_ == absl::InfiniteFuture()) {
    quit_signal_ = signal.number;
    quit_time_ = absl::Now() + kGrace;
  }
}

// Errors are dropped: the worker has ended or the broker is lost, and Wait reports either.
void SignalForwarder::Forward(const Received& signal) {
  if (signal.number == SIGWINCH || signal.number == SIGCONT) SyncTerminal();
  if (signal.number == SIGWINCH && worker_->terminal_fd().valid()) return;  // Resizing sends it.
  const bool group =
      signal.from_terminal && (AsksToEnd(signal.number) || signal.number == SIGWINCH);
  worker_->Signal(signal.number, group).IgnoreError();
}

// The worker gets SIGSTOP: the kernel discards SIGTSTP in a group that no shell controls.
void SignalForwarder::Suspend() {
  if (worker_ != nullptr) worker_->Signal(SIGSTOP, true).IgnoreError();
  raw_mode_.Leave();
  StopSelf();
  SyncTerminal();
  if (worker_ != nullptr) worker_->Signal(SIGCONT, true).IgnoreError();
}

void SignalForwarder::SyncTerminal() {
  awaits_foreground_ = wants_raw_ && !raw_mode_.Enter();
  if (worker_ == nullptr || !worker_->terminal_fd().valid()) return;
  const Terminal size = UserTerminalSize();
  worker_->Resize(size.rows, size.columns).IgnoreError();
}

}  // namespace spawnd::cli
