#include "broker/secrets/tether.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>

#include "base/daemon/event.h"
#include "base/ipc/socket.h"
#include "base/status.h"

namespace spawnd::broker {
namespace {

constexpr int kTetherFd = 3;
constexpr absl::Duration kReapLimit = absl::Seconds(1);

// What the copy tells the broker.
struct TetherReport {
  int start_error = 0;
  int wait_status = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Tether>> Tether::Start(ProcessOptions options,
                                                      const std::string& search_path) {
  ASSIGN_OR_RETURN(auto sockets, SocketPair());
  options.argv.insert(options.argv.begin(), {"/proc/self/exe", kTetherFlag, search_path});
  options.fds.push_back(sockets.second.get());
  auto tether = std::make_unique<Tether>();
  tether->socket_ = std::move(sockets.first);
  ASSIGN_OR_RETURN(tether->process_, Process::Start(options));
  return tether;
}

Tether::~Tether() {
  if (group() == 0) return;
  // Lets the copy reap the program, which would otherwise be orphaned.
  shutdown(socket_.get(), SHUT_WR);
  pollfd ended[] = {{socket_.get()}};
  PollUntil(ended, MonotonicNow() + kReapLimit).IgnoreError();
  kill(-group(), SIGKILL);
}

absl::Status Tether::Outcome() {
  TetherReport report;
  if (recv(socket_.get(), &report, sizeof(report), MSG_DONTWAIT) != sizeof(report)) {
    return absl::AbortedError("was killed");
  }
  if (report.start_error != 0) return absl::ErrnoToStatus(report.start_error, "cannot start");
  if (report.wait_status == 0) return absl::OkStatus();
  return absl::UnknownError(WIFEXITED(report.wait_status)
                                ? absl::StrCat("exited with code ", WEXITSTATUS(report.wait_status))
                                : absl::StrCat("died of signal ", WTERMSIG(report.wait_status)));
}

int TetherMain(const char* search_path, char** command) {
  // Run by hand, it must not kill its shell's group.
  if (getsid(0) != getpid() || fcntl(kTetherFd, F_SETFD, FD_CLOEXEC) != 0) return 2;
  if (setenv("PATH", search_path, 1) != 0) return 2;
  TetherReport report;
  pid_t child = 0;
  report.start_error = posix_spawnp(&child, command[0], nullptr, nullptr, command, environ);
  if (report.start_error == 0) {
    pollfd fds[] = {{static_cast<int>(syscall(SYS_pidfd_open, child, 0)), POLLIN},
                    {kTetherFd, POLLIN}};
    if (fds[0].fd >= 0 && poll(fds, 2, -1) > 0 && fds[1].revents != 0) {
      kill(child, SIGKILL);
      PollUntil({fds, 1}, MonotonicNow() + kReapLimit).IgnoreError();
    }
    if (waitpid(child, &report.wait_status, WNOHANG) != child) return kill(0, SIGKILL);
  }
  send(kTetherFd, &report, sizeof(report), MSG_NOSIGNAL);
  return kill(0, SIGKILL);
}

}  // namespace spawnd::broker
