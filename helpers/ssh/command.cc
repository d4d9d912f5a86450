#include "helpers/ssh/command.h"

#include <csignal>

#include "absl/cleanup/cleanup.h"
#include "base/ipc/frame.h"
#include "helpers/ssh/answers.h"
#include "helpers/ssh/control.h"
#include "helpers/ssh/mux.h"
#include "helpers/ssh/output.h"
#include "helpers/ssh/scripts.h"
#include "helpers/ssh/streams.h"

namespace spawnd::remote {
namespace {

constexpr size_t kMaxStartBytes = 8 << 10;  // It has a path.
constexpr absl::Duration kEndLimit = absl::Seconds(60);
constexpr absl::Duration kKillLimit = absl::Seconds(4);
constexpr absl::Duration kMostIdle = absl::Milliseconds(250);
constexpr absl::Duration kMostBusy = absl::Seconds(10);
constexpr absl::Duration kMostBusyIfKept = absl::Seconds(2);
constexpr absl::Duration kLookPause = absl::Milliseconds(10);
constexpr absl::Duration kLongestPause = absl::Milliseconds(500);
constexpr pollfd kSessionOver = {MUX, 0};

class RemoteCommand {
 public:
  RemoteCommand(const Setup& setup, const std::string& tag)
      : setup_(setup), tag_(tag), control_(setup.control_tag(), tag) {}

  absl::Status AwaitShell() {
    ASSIGN_OR_RETURN(const std::string line, ReadTagged(OUTPUT, tag_, kSessionOver));
    if (!setup_.terminal()) RETURN_IF_ERROR(ReadTagged(ERROR, tag_, kSessionOver).status());
    ASSIGN_OR_RETURN(shell_, ParseShellIds(line));
    RETURN_IF_ERROR(Order(absl::StrCat("keep ", shell_.group)));
    return ReportGroup();
  }

  absl::Status Begin() {
    ASSIGN_OR_RETURN(Start start, ReceiveMessage<Start>(BROKER, kMaxStartBytes));
    while (start.only_confirm()) {
      RETURN_IF_ERROR(control_.End("none", absl::InfiniteFuture()).status());
      RETURN_IF_ERROR(ReportGroup());
      ASSIGN_OR_RETURN(start, ReceiveMessage<Start>(BROKER, kMaxStartBytes));
    }
    RETURN_IF_ERROR(WriteTo(INPUT, StartScript(tag_, setup_, start), kSessionOver));
    ASSIGN_OR_RETURN(const std::string line, ReadTagged(OUTPUT, tag_, kSessionOver));
    ASSIGN_OR_RETURN(pid_, ParseStart(setup_, start, line));
    RETURN_IF_ERROR(Order(absl::StrCat("keep ", pid_, Groups())));
    RETURN_IF_ERROR(Order(absl::StrCat("mark ", setup_.mark())));
    // From here on they are the caller's alone.
    for (const int fd : {INPUT, OUTPUT, ERROR}) close(fd);
    Report report;
    report.set_pid(pid_);
    return SendMessage(BROKER, report);
  }

  absl::StatusOr<Report> Finish() {
    const std::optional<int> code = AwaitExit();
    // What a command that ends by itself has moved out of its groups is left alone.
    const absl::Cleanup forget = [this] {
      const bool ended = KillWanted() || GraceEnd() != absl::InfiniteFuture();
      (ended ? KillTree() : Order(absl::StrCat("forget ", setup_.mark()))).IgnoreError();
    };
    Report report;
    report.set_reaped(true);
    RETURN_IF_ERROR(SendMessage(BROKER, report));

    const absl::StatusOr<bool> signalled = EndProcesses(code, report);
    report.set_signal(SIGKILL);
    if (!signalled.ok()) {
      // A stalled link is no reason to end the connection's other commands.
      if (KillWanted() && !absl::IsUnavailable(signalled.status())) return report;
      return absl::UnavailableError(signalled.status().message());
    }
    const absl::Time limit = MonotonicNow() + kMostBusyIfKept;
    do {
      RETURN_IF_ERROR(AwaitOutput(control_, setup_.terminal()));
    } while (code && setup_.named_sandbox() && MonotonicNow() < limit && MayYetWrite());
    if (!code) return report;
    if (*signalled && *code > 128 && *code - 128 < NSIG) {
      report.set_signal(*code - 128);
    } else {
      report.set_exit_code(*code);
    }
    return report;
  }

 private:
  static absl::Time Deadline() { return MonotonicNow() + (KillWanted() ? kKillLimit : kEndLimit); }

  std::string Groups() const { return absl::StrCat(" ", shell_.group, " ", pid_); }

  absl::Status ReportGroup() const {
    Report report;
    report.set_group(shell_.group);
    return SendMessage(BROKER, report);
  }

  absl::Status KillTree() const {
    return Order(absl::StrCat("tree KILL ", setup_.mark(), Groups()));
  }

  // Returns once the remote has done it.
  absl::Status EndTree() {
    RETURN_IF_ERROR(KillTree());
    return control_.End("none", Deadline()).status();
  }

  // Leaves the rest of the tree its grace.
  absl::Status AwaitTree() {
    const absl::Time start = MonotonicNow();
    const std::string tree = absl::StrCat("any", Groups(), " m", setup_.mark());
    while (!KillWanted()) {
      const absl::StatusOr<bool> any = control_.Look(tree, std::min(Deadline(), GraceEnd()));
      if (!any.value_or(!absl::IsUnavailable(any.status()))) return any.status();
      pollfd killed[] = {{BROKER, POLLRDHUP}};
      const absl::Time now = MonotonicNow();
      Await(killed, now + std::clamp((now - start) / 4, kLookPause, kLongestPause)).IgnoreError();
    }
    return EndTree();
  }

  // Ends what must end with the worker, and returns whether a signal ended that.
  absl::StatusOr<bool> EndProcesses(std::optional<int> code, Report& report) {
    if (!code) {
      RETURN_IF_ERROR(EndTree());
      return false;
    }
    bool signalled = false;
    if (*code > 128 || setup_.named_sandbox()) {
      ASSIGN_OR_RETURN(
          signalled, control_.End(*code > 128 ? absl::StrCat(shell_.witness) : "none", Deadline()));
    }
    if (GraceEnd() != absl::InfiniteFuture()) {
      RETURN_IF_ERROR(AwaitTree());
      return signalled;
    }
    if (setup_.named_sandbox()) return signalled;
    const absl::StatusOr<bool> left = AwaitHelpers(signalled ? kMostIdle : kMostBusy);
    if (!left.value_or(true)) return signalled;
    report.set_ended_leftovers(left.ok());
    RETURN_IF_ERROR(control_.End("none" + Groups(), Deadline()).status());
    return signalled;
  }

  // Gives helpers, such as the `tee` of `exec > >(tee log)`, time to finish. Returns whether any
  // process is left.
  absl::StatusOr<bool> AwaitHelpers(absl::Duration most) {
    const absl::Time start = MonotonicNow();
    for (absl::Time active = start;;) {
      if (KillWanted()) return absl::CancelledError("it was interrupted");
      ASSIGN_OR_RETURN(const bool any, control_.Look("any" + Groups(), Deadline()));
      if (!any || MonotonicNow() >= std::min(active + kMostIdle, start + most)) return any;
      RETURN_IF_ERROR(AwaitOutput(control_, setup_.terminal()));
      ASSIGN_OR_RETURN(const bool busy, control_.Look("busy" + Groups(), Deadline()));
      if (busy) active = MonotonicNow();
      pollfd killed[] = {{BROKER, POLLRDHUP}};
      Await(killed, MonotonicNow() + kLookPause).IgnoreError();
    }
  }

  // Whether the output is still open, and a process that the command has left is at work.
  bool MayYetWrite() {
    return !IsReady(kSessionOver) && !KillWanted() &&
           control_.Look("busy" + Groups(), Deadline()).value_or(false);
  }

  // The shell's exit code. Nothing if the command is to be killed, or was with its whole group.
  std::optional<int> AwaitExit() const {
    pollfd fds[] = {{MUX, POLLIN}, {BROKER, POLLIN}, {setup_.terminal() ? SSH_OUTPUT : -1}};
    while (Await(fds, GraceEnd()).ok() && !KillWanted()) {
      if (fds[0].revents != 0) return ReadExitCode(MUX);
      if (fds[2].revents == 0) continue;
      // The caller has closed the terminal.
      if (!Order(absl::StrCat("kill HUP -", pid_, " -", shell_.group)).ok()) break;
      fds[2].fd = -1;
    }
    return std::nullopt;
  }

  const Setup& setup_;
  const std::string& tag_;
  ControlShell control_;
  ShellIds shell_;
  pid_t pid_ = 0;
};

}  // namespace

absl::StatusOr<Report> RunCommand(const Setup& setup, const std::string& tag) {
  RemoteCommand command(setup, tag);
  RETURN_IF_ERROR(command.AwaitShell());
  RETURN_IF_ERROR(command.Begin());
  return command.Finish();
}

}  // namespace spawnd::remote
