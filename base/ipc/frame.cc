#include "base/ipc/frame.h"

#include <arpa/inet.h>
#include <sys/socket.h>

#include <cstring>

namespace spawnd {
namespace {

struct alignas(cmsghdr) ControlBuffer {
  char bytes[CMSG_SPACE(kMaxFrameFds * sizeof(int))] = {};
};

void TakeDescriptors(msghdr& header, std::vector<UniqueFd>& fds) {
  for (cmsghdr* part = CMSG_FIRSTHDR(&header); part != nullptr; part = CMSG_NXTHDR(&header, part)) {
    if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS) continue;
    for (size_t at = 0; CMSG_LEN(at) < part->cmsg_len; at += sizeof(int)) {
      int fd;
      memcpy(&fd, CMSG_DATA(part) + at, sizeof(fd));
      fds.emplace_back(fd);
    }
  }
}

// Never reads past `buffer`, which could take the next frame's descriptors.
absl::Status ReceiveExactly(int socket, std::span<char> buffer, std::vector<UniqueFd>* fds) {
  for (size_t done = 0; done < buffer.size();) {
    const bool first_byte = fds != nullptr && done == 0;
    ASSIGN_OR_RETURN(const size_t got,
                     ReceiveSome(socket, buffer.subspan(done), first_byte ? fds : nullptr, 0));
    if (got == 0) {
      return first_byte ? absl::AbortedError("the connection closed")
                        : absl::DataLossError("the connection closed inside a message");
    }
    done += got;
  }
  return absl::OkStatus();
}

// One sendmsg of what is left of a frame after `sent` bytes, which it adds to. True when all is
// sent.
absl::StatusOr<bool> SendSome(int socket, absl::string_view bytes, const std::vector<int>& fds,
                              int flags, size_t& sent) {
  if (fds.size() > kMaxFrameFds) return absl::InvalidArgumentError("too many descriptors");
  uint32_t length = htonl(bytes.size());
  const size_t of_length = std::min(sent, sizeof(length));
  const absl::string_view rest = bytes.substr(sent - of_length);
  iovec parts[] = {{reinterpret_cast<char*>(&length) + of_length, sizeof(length) - of_length},
                   {const_cast<char*>(rest.data()), rest.size()}};
  msghdr header = {.msg_iov = parts, .msg_iovlen = 2};
  ControlBuffer control;
  if (sent == 0 && !fds.empty()) {
    const size_t size = fds.size() * sizeof(int);
    header.msg_control = control.bytes;
    header.msg_controllen = CMSG_SPACE(size);
    cmsghdr* rights = CMSG_FIRSTHDR(&header);
    *rights = {.cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(rights), fds.data(), size);
  }
  const ssize_t count = TEMP_FAILURE_RETRY(sendmsg(socket, &header, flags | MSG_NOSIGNAL));
  if (count < 0) return ErrnoError("cannot send");
  sent += count;
  return sent == sizeof(length) + bytes.size();
}

}  // namespace

absl::Status SendFrame(int socket, absl::string_view bytes, const std::vector<int>& fds,
                       int flags) {
  // A frame that has begun must be finished.
  for (size_t sent = 0;; flags &= ~MSG_DONTWAIT) {
    ASSIGN_OR_RETURN(const bool whole, SendSome(socket, bytes, fds, flags, sent));
    if (whole) return absl::OkStatus();
  }
}

void Outbox::Add(absl::string_view bytes, std::vector<SharedFd> fds) {
  frames_.emplace_back(bytes, std::move(fds));
  bytes_ += bytes.size();
}

absl::Status Outbox::Flush(int socket) {
  while (!frames_.empty()) {
    const auto& [bytes, fds] = frames_.front();
    std::vector<int> numbers;
    numbers.reserve(fds.size());
    for (const SharedFd& fd : fds) numbers.push_back(fd->get());
    const absl::StatusOr<bool> whole = SendSome(socket, bytes, numbers, MSG_DONTWAIT, sent_);
    if (!whole.value_or(false))
      return whole.ok() || errno == EAGAIN ? absl::OkStatus() : whole.status();
    bytes_ -= bytes.size();
    sent_ = 0;
    frames_.pop_front();
  }
  return absl::OkStatus();
}

absl::StatusOr<size_t> ReceiveSome(int socket, std::span<char> buffer, std::vector<UniqueFd>* fds,
                                   int flags) {
  iovec part = {buffer.data(), buffer.size()};
  ControlBuffer control;
  msghdr header = {.msg_iov = &part, .msg_iovlen = 1};
  if (fds != nullptr) {
    header.msg_control = control.bytes;
    header.msg_controllen = sizeof(control.bytes);
  }
  const ssize_t got = TEMP_FAILURE_RETRY(recvmsg(socket, &header, flags | MSG_CMSG_CLOEXEC));
  if (got < 0 && errno != ECONNRESET) return ErrnoError("cannot receive");
  if (got <= 0) return 0;
  if (fds != nullptr) TakeDescriptors(header, *fds);
  if ((header.msg_flags & MSG_CTRUNC) != 0) {
    return absl::ResourceExhaustedError(
        "cannot receive descriptors: too many open files. Raise the limit (ulimit -n).");
  }
  return got;
}

absl::StatusOr<Frame> ReceiveFrame(int socket, size_t limit) {
  Frame frame;
  uint32_t length = 0;
  RETURN_IF_ERROR(
      ReceiveExactly(socket, {reinterpret_cast<char*>(&length), sizeof(length)}, &frame.fds));
  length = ntohl(length);
  if (length > limit) {
    return absl::OutOfRangeError(
        absl::StrCat("a message of ", length, " bytes is over the limit of ", limit));
  }
  frame.bytes.resize(length);
  RETURN_IF_ERROR(ReceiveExactly(socket, frame.bytes, nullptr));
  return frame;
}

bool IsClosed(const absl::Status& status) { return absl::IsAborted(status); }

}  // namespace spawnd
