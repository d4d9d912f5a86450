#include "client/cli/audit/output.h"

#include <fcntl.h>
#include <linux/sockios.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <climits>
#include <csignal>

#include "absl/time/time.h"
#include "base/files.h"
#include "base/status.h"

namespace spawnd::cli {
namespace {

// A handler, and not a mask: gRPC's threads may already be running.
std::atomic<int> stop_signal = 0;

// The events of standard output, after `timeout` at most.
int PollOutput(short events, absl::Duration timeout) {
  pollfd output = {.fd = STDOUT_FILENO, .events = events};
  const timespec wait = absl::ToTimespec(timeout);
  return ppoll(&output, 1, &wait, nullptr) > 0 ? output.revents : 0;
}

// As much as a writable pipe takes at once, up to the end of a line if there is one.
absl::string_view FirstPiece(absl::string_view text) {
  text = text.substr(0, PIPE_BUF);
  return text.substr(0, std::min(text.rfind('\n'), text.size() - 1) + 1);
}

// How many of the last `written` bytes the reader may not have taken.
absl::StatusOr<size_t> CountUnread(mode_t type, size_t written) {
  int unread = 0;
  if (S_ISFIFO(type))
    RETURN_IF_ERROR(Check(ioctl(STDOUT_FILENO, FIONREAD, &unread), "cannot examine the output"));
  if (!S_ISSOCK(type)) return std::min<size_t>(written, unread);
  // Node, for one, gives its children sockets. Their count is of memory, not of text; and a reader
  // that leaves some unread empties the queue, after it has set an error.
  ioctl(STDOUT_FILENO, SIOCOUTQ, &unread);
  return unread > 0 || (PollOutput(0, absl::ZeroDuration()) & POLLERR) != 0 ? written : 0;
}

}  // namespace

absl::Status EndLastLine() {
  struct stat info;
  if (fstat(STDOUT_FILENO, &info) != 0 || !S_ISREG(info.st_mode)) return absl::OkStatus();
  const UniqueFd file(open(FdPath(STDOUT_FILENO).c_str(), O_RDONLY | O_CLOEXEC));
  char last = '\n';
  if (pread(file.get(), &last, 1, info.st_size - 1) != 1 || last == '\n') return absl::OkStatus();
  size_t arrived = 0;
  return Deliver("\n", arrived);
}

bool PauseWhileRead() { return PollOutput(0, absl::Milliseconds(200)) == 0; }

void DeferStopSignals() {
  signal(SIGPIPE, SIG_IGN);
  for (const int number : {SIGTERM, SIGINT, SIGHUP}) {
    struct sigaction action = {};
    sigaction(number, nullptr, &action);
    if (action.sa_handler == SIG_IGN) continue;
    action.sa_handler = [](int caught) { stop_signal = caught; };
    sigaction(number, &action, nullptr);
  }
}

bool IsAskedToStop() { return stop_signal != 0; }

void ObeyStopSignal() {
  if (!IsAskedToStop()) return;
  signal(stop_signal, SIG_DFL);
  raise(stop_signal);
}

absl::Status Deliver(absl::string_view text, size_t& arrived) {
  using Clock = std::chrono::steady_clock;
  constexpr absl::Duration kLongestPause = absl::Milliseconds(50);
  arrived = 0;
  struct stat info;
  RETURN_IF_ERROR(Check(fstat(STDOUT_FILENO, &info), "cannot write the output"));
  size_t written = 0;
  absl::Status status;
  Clock::time_point deadline = Clock::time_point::max();
  // No event tells that a pipe has become empty.
  absl::Duration pause = absl::Microseconds(20);
  while (arrived < text.size() && status.ok()) {
    const absl::string_view rest = text.substr(written);
    const int events = PollOutput(rest.empty() ? 0 : POLLOUT, pause);
    if (events == 0) pause = std::min(pause * 2, kLongestPause);
    if (events == POLLOUT) {
      const absl::string_view piece = S_ISREG(info.st_mode) ? rest : FirstPiece(rest);
      const ssize_t count = write(STDOUT_FILENO, piece.data(), piece.size());
      if (count < 0 && errno != EINTR && errno != EAGAIN)
        status = ErrnoError("cannot write the output");
      written += std::max<ssize_t>(count, 0);
    }
    // A write that fails takes a socket's error with it.
    if (!status.ok() && S_ISSOCK(info.st_mode)) break;
    ASSIGN_OR_RETURN(const size_t unread, CountUnread(info.st_mode, written));
    arrived = std::max(arrived, written - unread);
    if (arrived == text.size()) break;
    if (IsAskedToStop()) deadline = std::min(deadline, Clock::now() + std::chrono::seconds(2));
    if ((events & ~POLLOUT) != 0 || Clock::now() > deadline) {
      status = absl::UnavailableError(
          "the output's reader has not taken all of it. The next run prints the rest.");
    }
  }
  // Or after a loss of power, the cursor could be ahead of the file.
  if (S_ISREG(info.st_mode) && arrived > 0 && fdatasync(STDOUT_FILENO) != 0 && errno != EINVAL) {
    arrived = 0;
    return ErrnoError("cannot write the output");
  }
  return status;
}

}  // namespace spawnd::cli
