#include "helpers/ssh/streams.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include "absl/strings/ascii.h"
#include "base/status.h"

namespace spawnd::remote {
namespace {

// How much a login may print before the line that is awaited.
constexpr size_t kMaxNoiseBytes = 1 << 20;

size_t BytesWaiting(int fd) {
  int waiting = 0;
  return ioctl(fd, FIONREAD, &waiting) == 0 ? std::max(waiting, 0) : 0;
}

}  // namespace

absl::Status SessionEnded() { return absl::UnavailableError("the session ended"); }

absl::Status Await(std::span<pollfd> fds, absl::Time deadline) {
  do {
    RETURN_IF_ERROR(PollUntil(fds, deadline));
    for (const pollfd& fd : fds) {
      if (fd.revents != 0) return absl::OkStatus();
    }
  } while (MonotonicNow() < deadline);
  return absl::DeadlineExceededError("it did not answer in time");
}

absl::StatusOr<std::string> ReadTagged(int fd, const std::string& tag, pollfd stop,
                                       absl::Time deadline) {
  std::string line;
  for (size_t total = 0; total < kMaxNoiseBytes;) {
    pollfd fds[] = {{fd, POLLIN}, stop};
    RETURN_IF_ERROR(Await(fds, deadline));
    // The last bytes may have come between the kernel's looks at the two.
    size_t waiting = fds[0].revents != 0 || IsReady(fds[0]) ? BytesWaiting(fd) : 0;
    if (waiting == 0) return SessionEnded();
    for (char byte = 0; waiting > 0; --waiting, ++total) {
      if (read(fd, &byte, 1) != 1) return SessionEnded();
      line.push_back(byte);
      if (byte != '\n') continue;
      if (const size_t at = line.find(tag + " "); at != std::string::npos) {
        return std::string(absl::StripAsciiWhitespace(line.substr(at + tag.size())));
      }
      line.clear();
    }
  }
  return absl::OutOfRangeError("its login prints without end");
}

std::string ReadWaiting(int fd, size_t limit) {
  std::string text(std::min(BytesWaiting(fd), limit), '\0');
  text.resize(std::max<ssize_t>(read(fd, text.data(), text.size()), 0));
  return text;
}

absl::Status WriteTo(int fd, absl::string_view bytes, pollfd stop) {
  while (!bytes.empty()) {
    pollfd fds[] = {{fd, POLLOUT}, stop};
    RETURN_IF_ERROR(Await(fds));
    if (fds[0].revents != POLLOUT) return SessionEnded();
    const ssize_t sent = write(fd, bytes.data(), bytes.size());
    if (sent < 0 && errno != EAGAIN) return SessionEnded();
    if (sent > 0) bytes.remove_prefix(sent);
  }
  return absl::OkStatus();
}

}  // namespace spawnd::remote
