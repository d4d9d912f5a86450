// spawnd-ssh: reads what another machine sends for one login or one command of the ssh backend. It
// confines itself before the first byte, and may use each descriptor in only the way that it needs.

#include <sys/ioctl.h>
#include <termios.h>

#include <csignal>

#include "base/ipc/frame.h"
#include "base/refusal.h"
#include "base/text.h"
#include "helpers/ssh/answers.h"
#include "helpers/ssh/command.h"
#include "helpers/ssh/confine.h"
#include "helpers/ssh/control.h"
#include "helpers/ssh/mux.h"
#include "helpers/ssh/scripts.h"
#include "helpers/ssh/streams.h"

namespace spawnd::remote {
namespace {

constexpr size_t kMaxSetupBytes = 1 << 20;
constexpr size_t kMaxSshMessageBytes = 16 << 10;

volatile sig_atomic_t ssh_group = 0;

void PassOnResize(int /*signal*/) {
  const int error = errno;
  kill(-ssh_group, SIGWINCH);
  errno = error;
}

// The local terminal only carries bytes; the remote one echoes, edits and sends signals. The kernel
// announces a new size only to the session that has the terminal, so this process takes it.
absl::Status TakeTerminal(pid_t group) {
  constexpr char kFailure[] = "cannot open a terminal";
  termios modes = {};
  RETURN_IF_ERROR(Check(tcgetattr(SSH_OUTPUT, &modes), kFailure));
  cfmakeraw(&modes);
  RETURN_IF_ERROR(Check(tcsetattr(SSH_OUTPUT, TCSANOW, &modes), kFailure));
  ssh_group = group;
  if (signal(SIGWINCH, PassOnResize) == SIG_ERR) return ErrnoError(kFailure);
  // Whoever holds the terminal's master can cause these.
  for (const int number : {SIGHUP, SIGINT, SIGQUIT, SIGTSTP}) {
    if (signal(number, SIG_IGN) == SIG_ERR) return ErrnoError(kFailure);
  }
  return Check(ioctl(SSH_OUTPUT, TIOCSCTTY, 0), kFailure);
}

absl::StatusOr<Report> LookForProcesses(const Setup& setup) {
  ControlShell control(setup.control_tag(), "spawnd-" + RandomHex(8));
  RETURN_IF_ERROR(Confine(setup));
  ASSIGN_OR_RETURN(const bool any, control.Look("any started", absl::InfiniteFuture()));
  Report report;
  if (!any) report.set_vacant(true);
  return report;
}

absl::StatusOr<Report> Run() {
  ASSIGN_OR_RETURN(const Setup setup, ReceiveMessage<Setup>(BROKER, kMaxSetupBytes));
  if (setup.task() == Setup::EXPLAIN_LOGIN) {
    RETURN_IF_ERROR(Confine(setup));
    return LoginFailure(setup, setup.login_timed_out() ? "the login took too long"
                                                       : ReadWaiting(MUX, kMaxSshMessageBytes));
  }

  if (setup.task() == Setup::LOOK_FOR_PROCESSES) return LookForProcesses(setup);

  const bool control = setup.task() == Setup::START_CONTROL;
  const std::string tag = control ? setup.control_tag() : "spawnd-" + RandomHex(8);
  if (signal(SIGPIPE, SIG_IGN) == SIG_ERR) return ErrnoError("cannot ignore SIGPIPE");
  if (setup.terminal()) RETURN_IF_ERROR(TakeTerminal(setup.ssh_group()));
  RETURN_IF_ERROR(RequestSession(
      MUX, {.command = control ? ControlCommand(tag) : JobCommand(tag, setup.terminal()),
            .streams = {SSH_INPUT, SSH_OUTPUT, SSH_ERROR},
            .terminal = setup.terminal(),
            .agent = !control && setup.agent()}));
  close(SSH_INPUT);
  RETURN_IF_ERROR(Confine(setup));

  RETURN_IF_ERROR(AwaitSession(MUX));
  if (!control) return RunCommand(setup, tag);
  RETURN_IF_ERROR(ReadTagged(REPLIES, tag, {MUX, 0}).status());
  Report report;
  report.set_connected(true);
  return report;
}

int Main() {
  const absl::StatusOr<Report> outcome = Run();
  Report report = outcome.value_or(Report());
  if (!outcome.ok()) {
    report.mutable_failure()->set_code(outcome.status().raw_code());
    report.mutable_failure()->set_reason(ReasonOf(outcome.status()));
    report.mutable_failure()->set_message(std::string(outcome.status().message()));
  }
  // A caller that hears of the exit expects its streams to have ended.
  for (const int fd : {SSH_OUTPUT, SSH_ERROR}) close(fd);
  return SendMessage(BROKER, report).ok() && outcome.ok() ? 0 : 1;
}

}  // namespace
}  // namespace spawnd::remote

int main() { return spawnd::remote::Main(); }
