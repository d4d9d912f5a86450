#include "client/cli/run/signal_forwarder.h"

#include <poll.h>
#include <sys/signalfd.h>
#include <termios.h>

#include <csignal>
#include <thread>

#include "absl/time/clock.h"
#include "base/status.h"
#include "client/cli/arguments.h"
#include "client/cli/console.h"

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

// How long the worker's handler for SIGTSTP runs before the worker is stopped.
constexpr absl::Duration kHandlerTime = absl::Milliseconds(100);

bool IsIgnored(int number) {
  struct sigaction action;
  return sigaction(number, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
}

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
    if (IsIgnored(number)) sigdelset(&set, number);
  }
  return set;
}

sigset_t Only(int number) {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, number);
  return set;
}

void Discard(int pending) {
  const sigset_t set = Only(pending);
  const timespec no_wait = {};
  sigtimedwait(&set, nullptr, &no_wait);
}

// Takes a pending SIGTSTP, so that the shell reports the usual stop. Returns when continued.
void StopSelf() {
  const sigset_t stop = Only(SIGTSTP);
  pthread_sigmask(SIG_UNBLOCK, &stop, nullptr);
  pthread_sigmask(SIG_BLOCK, &stop, nullptr);
  Discard(SIGCONT);  // It would be the worker's second.
}

bool LeadsSession() { return getsid(0) == getpid(); }

// Under a shell a hang-up reaches the whole job, but closing the worker's terminal tells only the
// worker. It is stopped so that the two signals merge into one; the closing continues it.
void HangUpGroup(Worker& worker) {
  if (tcgetsid(worker.terminal_fd().get()) <= 0 || !ReadStopState(worker)) return;
  const auto await = [&worker](bool StopState::*condition) {
    const absl::Time deadline = absl::Now() + absl::Seconds(1);
    for (; absl::Now() < deadline; absl::SleepFor(absl::Milliseconds(1))) {
      const std::optional<StopState> state = ReadStopState(worker);
      if (!state || (*state).*condition) return;
    }
  };
  worker.Signal(SIGSTOP).IgnoreError();
  await(&StopState::stopped);
  worker.Signal(SIGHUP, true).IgnoreError();
  await(&StopState::sighup_pending);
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

void SignalForwarder::GiveUpAfter(absl::Duration patience) {
  const std::lock_guard lock(mutex_);
  give_up_time_ = absl::Now() + patience;
  if (patience != absl::InfiniteDuration()) kill(getpid(), kWakeSignal);
}

int SignalForwarder::Interrupted() {
  const std::lock_guard lock(mutex_);
  quit_time_ = absl::InfiniteFuture();
  return quit_signal_;
}

void SignalForwarder::Attach(Worker& worker, bool raw_mode) {
  const std::lock_guard lock(mutex_);
  worker_ = &worker;
  wants_raw_ = raw_mode;
  on_terminal_ = worker.terminal_fd().valid();
  quit_time_ = absl::InfiniteFuture();
  SyncTerminal();
  for (const Received& signal : std::exchange(held_, {})) Forward(signal);
  if (awaits_foreground_) kill(getpid(), kWakeSignal);
}

void SignalForwarder::Detach() {
  const std::lock_guard lock(mutex_);
  worker_ = nullptr;
  watch_ = {};
}

void SignalForwarder::RestoreTerminal() {
  const std::lock_guard lock(mutex_);
  wants_raw_ = false;
  raw_mode_.Leave();
}

void SignalForwarder::Typed(absl::string_view keys) {
  // From anything but this job's own terminal, Ctrl-Z is data.
  if (tcgetpgrp(STDIN_FILENO) != getpgrp() || IsIgnored(SIGTSTP)) return;
  const std::lock_guard lock(mutex_);
  if (worker_ == nullptr) return;
  const bool was_active = watch_.active();
  watch_.Typed(*worker_, keys);
  if (watch_.active() && !was_active) kill(getpid(), kWakeSignal);
}

bool SignalForwarder::WorkerIsRaw() {
  const std::lock_guard lock(mutex_);
  termios modes;
  // On another backend, this end is raw whatever the worker does.
  return worker_ != nullptr && worker_->backend().type == "local" &&
         tcgetattr(worker_->terminal_fd().get(), &modes) == 0 &&
         (modes.c_lflag & (ICANON | ISIG)) == 0;
}

void SignalForwarder::CloseWorkerTerminal() {
  const std::lock_guard lock(mutex_);
  if (worker_ == nullptr) return;
  if (HungUp(STDOUT_FILENO) && !LeadsSession() && !IsIgnored(SIGHUP)) HangUpGroup(*worker_);
  worker_->terminal_fd().Reset();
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
        OnSigtstp();
      } else if (worker_ != nullptr) {
        Forward(signal);
      } else {
        Hold(signal);
      }
    }
    FollowKeys();
    if (awaits_foreground_) SyncTerminal();
    if (absl::Now() >= quit_time_) {
      raw_mode_.Leave();
      quit_(kExitSignalBase + quit_signal_);
    }
    if (absl::Now() >= give_up_time_) {
      Complain(
          "the broker did not answer within the timeout. Check that it is not stopped, and see its "
          "log.");
      _exit(kExitRunFailed);  // `quit_` would wait for a private one.
    }
  }
}

int SignalForwarder::PollTimeoutMs() {
  const std::lock_guard lock(mutex_);
  const bool polls = awaits_foreground_ || watch_.active() ||
                     std::min(quit_time_, give_up_time_) != absl::InfiniteFuture();
  return polls ? kForegroundPollMs : -1;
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
  const bool hung_up = HungUp(STDOUT_FILENO);
  // The relay then hangs up the worker's terminal, which sends both.
  if (hung_up && on_terminal_ && (signal.number == SIGHUP || signal.number == SIGCONT) &&
      (LeadsSession() || ReadStopState(*worker_))) {
    return;
  }
  const bool hang_up = hung_up && signal.number == SIGHUP;
  // A shell passes a hang-up on to whole jobs.
  const bool group =
      hang_up || (signal.from_terminal && (AsksToEnd(signal.number) || signal.number == SIGWINCH));
  worker_->Signal(signal.number, group).IgnoreError();
}

void SignalForwarder::OnSigtstp() {
  // At once, so that a SIGCONT from now on cancels it.
  raise(SIGTSTP);
  const std::optional<StopState> state =
      worker_ == nullptr ? std::nullopt : ReadStopState(*worker_);
  const StopState::Action action = state ? state->on_sigtstp : StopState::Action::kStop;
  if (action == StopState::Action::kIgnore) {
    Discard(SIGTSTP);
    return;
  }
  if (action == StopState::Action::kHandle) {
    worker_->Signal(SIGTSTP, true).IgnoreError();
    absl::SleepFor(kHandlerTime);
  }
  Suspend(false);
}

void SignalForwarder::FollowKeys() {
  if (worker_ == nullptr) return;
  const SuspendWatch::Stop stop = watch_.Due(*worker_);
  if (stop == SuspendWatch::Stop::kNo) return;
  raise(SIGTSTP);
  Suspend(stop == SuspendWatch::Stop::kWithJob);
}

// SIGTSTP must be pending. The worker gets SIGSTOP, which the kernel does not discard.
void SignalForwarder::Suspend(bool with_job) {
  if (worker_ != nullptr) worker_->Signal(SIGSTOP, true).IgnoreError();
  watch_ = {};
  raw_mode_.Leave();
  // As the terminal would have, were it not raw. Last, because the shell then takes it back.
  if (with_job) kill(0, SIGTSTP);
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
