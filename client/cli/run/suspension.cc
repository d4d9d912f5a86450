#include "client/cli/run/suspension.h"

#include <termios.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <map>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "client/cli/run/user_terminal.h"

namespace spawnd::cli {
namespace {

// Nothing reports a stop to a process that is not the parent, so it is polled for after a key.
constexpr absl::Duration kWatchTime = absl::Seconds(5);
// Lets the key's echo reach the screen before the shell's message.
constexpr absl::Duration kEchoTime = absl::Milliseconds(20);
// A program that does not wait for SIGCONT has taken its terminal back by then.
constexpr int kPollsInLineMode = 5;

std::map<std::string, std::string> ReadFields(const std::string& path) {
  std::map<std::string, std::string> fields;
  std::ifstream file(path);
  for (std::string name, value; std::getline(file, name, ':') && std::getline(file, value);) {
    fields[name] = std::string(absl::StripAsciiWhitespace(value));
  }
  return fields;
}

bool Has(const std::string& mask, int number) {
  uint64_t bits = 0;
  return absl::SimpleHexAtoi(mask, &bits) && ((bits >> (number - 1)) & 1) != 0;
}

// Worker::pid() is in the broker's pid namespace, which may not be this one.
std::string PidOf(Worker& worker) {
  return ReadFields(absl::StrCat("/proc/self/fdinfo/", worker.pidfd().get()))["Pid"];
}

// Otherwise a shell in the sandbox has given the terminal to a job, which the kernel does stop.
bool WorkerHasTerminal(Worker& worker) {
  const pid_t foreground = tcgetpgrp(worker.terminal_fd().get());
  return foreground > 0 && absl::StrCat(foreground) == PidOf(worker);
}

bool IsKey(const termios& modes, int index, char key) {
  return modes.c_cc[index] != _POSIX_VDISABLE && modes.c_cc[index] == static_cast<cc_t>(key);
}

}  // namespace

std::optional<StopState> ReadStopState(Worker& worker) {
  auto status = ReadFields(absl::StrCat("/proc/", PidOf(worker), "/status"));
  if (!status.contains("SigCgt")) return std::nullopt;
  StopState state = {StopState::Action::kStop, status["State"].starts_with('T'),
                     Has(status["ShdPnd"], SIGHUP)};
  if (Has(status["SigIgn"], SIGTSTP)) {
    state.on_sigtstp = StopState::Action::kIgnore;
  } else if (Has(status["SigCgt"], SIGTSTP) || Has(status["SigBlk"], SIGTSTP)) {
    state.on_sigtstp = StopState::Action::kHandle;
  }
  return state;
}

void SuspendWatch::Typed(Worker& worker, absl::string_view keys) {
  const int master = worker.terminal_fd().get();
  termios modes;
  if (!worker.pidfd().valid() || tcgetattr(master, &modes) != 0) return;
  const auto has = [&modes](tcflag_t flags) { return (modes.c_lflag & flags) == flags; };
  bool suspend = false;
  bool last = false;
  for (const char key : keys) {
    last = !quoted_ && IsKey(modes, VSUSP, key);
    suspend |= last;
    quoted_ = !quoted_ && has(ICANON | IEXTEN) && IsKey(modes, VLNEXT, key);
  }
  until_ = absl::Now() + kWatchTime;
  was_raw_ = false;
  if (absl::Now() >= not_before_ + kWatchTime) asked_ = signalled_ = false;
  if (!suspend || !WorkerHasTerminal(worker)) return;
  const std::optional<StopState> state = ReadStopState(worker);
  if (!state || (has(ISIG) && state->on_sigtstp == StopState::Action::kIgnore)) return;
  not_before_ = absl::Now() + kEchoTime;
  asked_ = true;
  signalled_ = has(ISIG);
  was_raw_ = last && !has(ICANON);
  polls_in_line_mode_ = 0;
}

SuspendWatch::Stop SuspendWatch::Due(Worker& worker) {
  if (!active() || absl::Now() < not_before_) return Stop::kNo;
  const Stop stop = Judge(worker);
  if (stop != Stop::kNo || absl::Now() >= until_) {
    until_ = absl::InfinitePast();
    asked_ = signalled_ = was_raw_ = false;
  }
  return stop;
}

SuspendWatch::Stop SuspendWatch::Judge(Worker& worker) {
  const std::optional<StopState> state = ReadStopState(worker);
  if (!state) return Stop::kNo;
  // Only the user's key may stop the caller's other processes.
  if (state->stopped) return asked_ ? Stop::kWithJob : Stop::kAlone;
  const int master = worker.terminal_fd().get();
  termios modes;
  if (!WorkerHasTerminal(worker) || tcgetattr(master, &modes) != 0) return Stop::kNo;
  if (signalled_ && state->on_sigtstp == StopState::Action::kStop) return Stop::kWithJob;
  // A program that answers Ctrl-Z by giving up its terminal has tried to stop, and awaits SIGCONT.
  polls_in_line_mode_ = was_raw_ && (modes.c_lflag & ICANON) != 0 ? polls_in_line_mode_ + 1 : 0;
  return polls_in_line_mode_ >= kPollsInLineMode ? Stop::kWithJob : Stop::kNo;
}

}  // namespace spawnd::cli
