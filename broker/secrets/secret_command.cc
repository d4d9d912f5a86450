#include "broker/secrets/secret_command.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>

#include "absl/cleanup/cleanup.h"
#include "base/ipc/process.h"
#include "base/ipc/socket.h"
#include "base/refusal.h"

namespace spawnd::broker {
namespace {

constexpr absl::Duration kTimeLimit = absl::Seconds(30);
constexpr int kTetherFd = 3;

// What the tether tells the broker.
struct Outcome {
  int start_error = 0;
  int wait_status = 0;
};

// Takes what is in the pipe now, and closes it at its end.
absl::Status Collect(UniqueFd& pipe, Secret& output) {
  char buffer[4096];
  while (pipe.valid()) {
    const ssize_t got = read(pipe.get(), buffer, sizeof(buffer));
    if (got < 0) return errno == EAGAIN ? absl::OkStatus() : ErrnoError("cannot be read");
    if (got == 0) pipe.Reset();
    output.Append(absl::string_view(buffer, got));
    explicit_bzero(buffer, got);
    if (output.size() > policy::kMaxVariableBytes) {
      return absl::OutOfRangeError("printed more than the limit of 128 KiB");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ReadTetherOutcome(int tether) {
  Outcome outcome;
  if (recv(tether, &outcome, sizeof(outcome), MSG_DONTWAIT) != sizeof(outcome)) {
    return absl::AbortedError("was killed");
  }
  if (outcome.start_error != 0) return absl::ErrnoToStatus(outcome.start_error, "cannot start");
  if (outcome.wait_status == 0) return absl::OkStatus();
  return absl::UnknownError(
      WIFEXITED(outcome.wait_status)
          ? absl::StrCat("exited with code ", WEXITSTATUS(outcome.wait_status))
          : absl::StrCat("died of signal ", WTERMSIG(outcome.wait_status)));
}

absl::StatusOr<Secret> RunSecretCommand(const policy::SecretSource& secret,
                                        const std::string& search_path, const WaitContext& wait) {
  ASSIGN_OR_RETURN(auto tether, SocketPair());
  int ends[2];
  RETURN_IF_ERROR(Check(pipe2(ends, O_CLOEXEC), "cannot get a pipe"));
  UniqueFd reader(ends[0]);
  UniqueFd writer(ends[1]);
  RETURN_IF_ERROR(SetNonBlocking(reader.get(), true));

  // Standard error is dropped, because it may hold the secret too.
  ProcessOptions options = {.argv = {"/proc/self/exe", kTetherFlag, search_path},
                            .fds = {-1, writer.get(), -1, tether.second.get()},
                            .inherit_environment = true,
                            .directory = secret.directory};
  options.argv.insert(options.argv.end(), secret.command.begin(), secret.command.end());
  ASSIGN_OR_RETURN(const Process process, Process::Start(options));
  const absl::Cleanup end_group = [&process] { kill(-process.pid(), SIGKILL); };
  writer.Reset();
  tether.second.Reset();

  Secret output;
  for (const absl::Time deadline = MonotonicNow() + kTimeLimit; MonotonicNow() < deadline;) {
    std::vector<pollfd> fds = {{tether.first.get(), POLLIN}, {reader.get(), POLLIN}};
    for (const Event* event : wait.events) {
      if (event->raised()) return absl::CancelledError("was interrupted");
      fds.push_back({event->fd(), POLLIN});
    }
    RETURN_IF_ERROR(PollUntil(fds, deadline));
    RETURN_IF_ERROR(Collect(reader, output));
    // Its exit counts, not the pipe's end: a daemon that it started may keep the pipe.
    if (fds[0].revents != 0) {
      RETURN_IF_ERROR(ReadTetherOutcome(tether.first.get()));
      return output;
    }
  }
  return absl::DeadlineExceededError("did not finish within the limit of 30 s");
}

int TetherMain(const char* search_path, char** command) {
  // Run by hand, it must not kill its shell's group.
  if (getsid(0) != getpid() || fcntl(kTetherFd, F_SETFD, FD_CLOEXEC) != 0) return 2;
  if (setenv("PATH", search_path, 1) != 0) return 2;
  Outcome outcome;
  pid_t child = 0;
  outcome.start_error = posix_spawnp(&child, command[0], nullptr, nullptr, command, environ);
  if (outcome.start_error == 0) {
    pollfd fds[] = {{static_cast<int>(syscall(SYS_pidfd_open, child, 0)), POLLIN},
                    {kTetherFd, POLLIN}};
    if (fds[0].fd < 0 || poll(fds, 2, -1) < 0 || fds[1].revents != 0 ||
        waitpid(child, &outcome.wait_status, 0) < 0) {
      return kill(0, SIGKILL);
    }
  }
  send(kTetherFd, &outcome, sizeof(outcome), MSG_NOSIGNAL);
  return kill(0, SIGKILL);
}

}  // namespace spawnd::broker
