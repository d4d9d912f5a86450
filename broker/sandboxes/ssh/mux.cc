#include "broker/sandboxes/ssh/mux.h"

#include <sys/ioctl.h>
#include <sys/socket.h>

#include <cstring>

#include "absl/strings/ascii.h"
#include "base/ssh/wire.h"

namespace spawnd::broker::ssh {
namespace {

constexpr uint32_t kHello = 1;
constexpr uint32_t kVersion = 4;
constexpr uint32_t kNewSession = 0x10000002;
constexpr uint32_t kExitMessage = 0x80000004;
constexpr uint32_t kSessionOpened = 0x80000006;
constexpr uint32_t kNoEscape = 0xffffffff;
constexpr size_t kMaxMuxBytes = 4096;
// Of what a login prints.
constexpr size_t kMaxNoiseBytes = 1 << 20;

absl::Status Ended() { return absl::UnavailableError("the session ended"); }

absl::StatusOr<std::string> Receive(int socket, size_t size, const Patience& patience) {
  if (size > kMaxMuxBytes) return absl::InternalError("ssh sent an oversized message");
  std::string bytes(size, '\0');
  for (size_t have = 0; have < size;) {
    pollfd fds[] = {{socket, POLLIN}};
    RETURN_IF_ERROR(patience.Await(fds));
    const ssize_t got = recv(socket, &bytes[have], size - have, MSG_DONTWAIT);
    if (got <= 0) return Ended();
    have += got;
  }
  return bytes;
}

absl::StatusOr<std::string> ReceiveMessage(int socket, const Patience& patience) {
  ASSIGN_OR_RETURN(const std::string size, Receive(socket, sizeof(uint32_t), patience));
  return Receive(socket, WireReader(size).Uint32(), patience);
}

bool SendDescriptor(int socket, int fd) {
  char byte = 0;
  iovec data = {&byte, 1};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(fd))] = {};
  msghdr message = {
      .msg_iov = &data, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof(control)};
  cmsghdr* header = CMSG_FIRSTHDR(&message);
  header->cmsg_len = CMSG_LEN(sizeof(fd));
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  memcpy(CMSG_DATA(header), &fd, sizeof(fd));
  return sendmsg(socket, &message, MSG_NOSIGNAL) == 1;
}

}  // namespace

absl::Status Patience::Await(std::span<pollfd> fds) const {
  std::vector<pollfd> all(fds.begin(), fds.end());
  all.reserve(fds.size() + interruptions.size());
  for (const Event* event : interruptions) all.push_back({event->fd(), POLLIN});
  do {
    RETURN_IF_ERROR(PollUntil(all, deadline));
    for (const Event* event : interruptions) {
      if (event->raised()) return absl::CancelledError("it was interrupted");
    }
    std::copy_n(all.begin(), fds.size(), fds.begin());
    for (const pollfd& fd : fds) {
      if (fd.revents != 0) return absl::OkStatus();
    }
  } while (MonotonicNow() < deadline);
  return absl::DeadlineExceededError("it did not answer in time");
}

absl::Status Patience::Pause() const {
  const absl::Time until = MonotonicNow() + absl::Milliseconds(5);
  const absl::Status status = Patience{until, interruptions}.Await({});
  return absl::IsDeadlineExceeded(status) && until < deadline ? absl::OkStatus() : status;
}

bool HasHungUp(int fd) {
  pollfd state = {fd, 0};
  return poll(&state, 1, 0) > 0;
}

absl::Status OpenSession(int socket, const SessionRequest& request, const Patience& patience) {
  // The zeros are the request's id, and no to X11 and to a subsystem.
  const std::string messages =
      WireString(WireUint32(kHello) + WireUint32(kVersion)) +
      WireString(absl::StrCat(WireUint32(kNewSession), WireUint32(0), WireString(""),
                              WireUint32(request.terminal), WireUint32(0),
                              WireUint32(request.agent), WireUint32(0), WireUint32(kNoEscape),
                              WireString("dumb"), WireString(request.command)));
  if (send(socket, messages.data(), messages.size(), MSG_NOSIGNAL) != std::ssize(messages)) {
    return Ended();
  }
  for (const int fd : request.streams) {
    if (!SendDescriptor(socket, fd)) return Ended();
  }
  RETURN_IF_ERROR(ReceiveMessage(socket, patience).status());  // Its hello.
  ASSIGN_OR_RETURN(const std::string reply, ReceiveMessage(socket, patience));
  if (WireReader(reply).Uint32() == kSessionOpened) return absl::OkStatus();
  return absl::ResourceExhaustedError("it refused a session");
}

std::optional<int> ReadExitCode(int socket) {
  const absl::StatusOr<std::string> message =
      ReceiveMessage(socket, {MonotonicNow() + absl::Seconds(1)});
  if (!message.ok()) return std::nullopt;
  WireReader reader(*message);
  if (reader.Uint32() != kExitMessage) return std::nullopt;
  reader.Uint32();  // The session's id.
  return reader.Uint32() & 0xff;
}

absl::StatusOr<std::string> ReadTagged(int fd, const std::string& tag, int socket,
                                       const Patience& patience) {
  std::string line;
  for (size_t total = 0; total < kMaxNoiseBytes;) {
    pollfd fds[] = {{fd, POLLIN}, {socket, 0}};
    RETURN_IF_ERROR(patience.Await(fds));
    int waiting = 0;
    if (fds[0].revents == 0)
      waiting = poll(fds, 1, 0);
    else if (ioctl(fd, FIONREAD, &waiting) != 0)
      waiting = 0;
    if (waiting <= 0) return Ended();
    for (char byte = 0; waiting > 0; --waiting, ++total) {
      if (read(fd, &byte, 1) != 1) return Ended();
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

absl::Status WriteTo(int fd, absl::string_view bytes, int socket, const Patience& patience) {
  while (!bytes.empty()) {
    pollfd fds[] = {{fd, POLLOUT}, {socket, 0}};
    RETURN_IF_ERROR(patience.Await(fds));
    if (fds[0].revents != POLLOUT) return Ended();
    const ssize_t sent = write(fd, bytes.data(), bytes.size());
    if (sent < 0 && errno != EAGAIN) return Ended();
    if (sent > 0) bytes.remove_prefix(sent);
  }
  return absl::OkStatus();
}

}  // namespace spawnd::broker::ssh
