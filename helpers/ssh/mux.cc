#include "helpers/ssh/mux.h"

#include <sys/socket.h>

#include <cstring>

#include "base/ssh/wire.h"
#include "base/status.h"
#include "helpers/ssh/streams.h"

namespace spawnd::remote {
namespace {

constexpr uint32_t kHello = 1;
constexpr uint32_t kVersion = 4;
constexpr uint32_t kNewSession = 0x10000002;
constexpr uint32_t kExitMessage = 0x80000004;
constexpr uint32_t kSessionOpened = 0x80000006;
constexpr uint32_t kNoEscape = 0xffffffff;
constexpr size_t kMaxMuxBytes = 4096;

absl::StatusOr<std::string> ReceiveBytes(int socket, size_t size, absl::Time deadline) {
  if (size > kMaxMuxBytes) return absl::InternalError("ssh sent an oversized message");
  std::string bytes(size, '\0');
  for (size_t have = 0; have < size;) {
    pollfd fds[] = {{socket, POLLIN}};
    RETURN_IF_ERROR(Await(fds, deadline));
    const ssize_t got = read(socket, &bytes[have], size - have);
    if (got <= 0) return SessionEnded();
    have += got;
  }
  return bytes;
}

absl::StatusOr<std::string> ReceiveMux(int socket, absl::Time deadline = absl::InfiniteFuture()) {
  ASSIGN_OR_RETURN(const std::string size, ReceiveBytes(socket, sizeof(uint32_t), deadline));
  return ReceiveBytes(socket, WireReader(size).Uint32(), deadline);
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

absl::Status RequestSession(int socket, const SessionRequest& request) {
  // The zeros are the request's id, and "no" to X11 and to a subsystem.
  const std::string messages =
      WireString(WireUint32(kHello) + WireUint32(kVersion)) +
      WireString(absl::StrCat(WireUint32(kNewSession), WireUint32(0), WireString(""),
                              WireUint32(request.terminal), WireUint32(0),
                              WireUint32(request.agent), WireUint32(0), WireUint32(kNoEscape),
                              WireString("dumb"), WireString(request.command)));
  if (send(socket, messages.data(), messages.size(), MSG_NOSIGNAL) != std::ssize(messages)) {
    return SessionEnded();
  }
  for (const int fd : request.streams) {
    if (!SendDescriptor(socket, fd)) return SessionEnded();
  }
  return absl::OkStatus();
}

absl::Status AwaitSession(int socket) {
  RETURN_IF_ERROR(ReceiveMux(socket).status());  // ssh's hello.
  ASSIGN_OR_RETURN(const std::string reply, ReceiveMux(socket));
  if (WireReader(reply).Uint32() == kSessionOpened) return absl::OkStatus();
  return absl::ResourceExhaustedError("it refused a session");
}

std::optional<int> ReadExitCode(int socket) {
  const absl::StatusOr<std::string> message = ReceiveMux(socket, MonotonicNow() + absl::Seconds(1));
  if (!message.ok()) return std::nullopt;
  WireReader reader(*message);
  if (reader.Uint32() != kExitMessage) return std::nullopt;
  reader.Uint32();  // The session's id.
  const int code = static_cast<int>(reader.Uint32() & 0xff);
  return reader.ok() ? std::optional(code) : std::nullopt;
}

}  // namespace spawnd::remote
