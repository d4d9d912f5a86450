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

// Never reads past `size`, which could take the next frame's descriptors.
absl::Status ReceiveExactly(int socket, char* data, size_t size, bool starts_frame,
                            std::vector<UniqueFd>& fds) {
  for (size_t done = 0; done < size;) {
    iovec part = {data + done, size - done};
    ControlBuffer control;
    msghdr header = {.msg_iov = &part, .msg_iovlen = 1};
    const bool first_byte = starts_frame && done == 0;
    if (first_byte) {
      header.msg_control = control.bytes;
      header.msg_controllen = sizeof(control.bytes);
    }
    const ssize_t got = TEMP_FAILURE_RETRY(recvmsg(socket, &header, MSG_CMSG_CLOEXEC));
    if (got < 0 && errno != ECONNRESET) return ErrnoError("cannot receive");
    if (got <= 0) {
      return first_byte ? absl::AbortedError("the connection closed")
                        : absl::DataLossError("the connection closed inside a message");
    }
    TakeDescriptors(header, fds);
    if ((header.msg_flags & MSG_CTRUNC) != 0) {
      return absl::ResourceExhaustedError(
          "cannot receive descriptors: too many open files. Raise the limit (ulimit -n).");
    }
    done += got;
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status SendFrame(int socket, absl::string_view bytes, const std::vector<int>& fds,
                       int flags) {
  if (fds.size() > kMaxFrameFds) return absl::InvalidArgumentError("too many descriptors");
  uint32_t length = htonl(bytes.size());
  iovec parts[] = {{&length, sizeof(length)}, {const_cast<char*>(bytes.data()), bytes.size()}};
  msghdr header = {.msg_iov = parts, .msg_iovlen = 2};
  ControlBuffer control;
  if (!fds.empty()) {
    const size_t size = fds.size() * sizeof(int);
    header.msg_control = control.bytes;
    header.msg_controllen = CMSG_SPACE(size);
    cmsghdr* rights = CMSG_FIRSTHDR(&header);
    *rights = {.cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(rights), fds.data(), size);
  }
  while (parts[0].iov_len + parts[1].iov_len > 0) {
    ssize_t sent = TEMP_FAILURE_RETRY(sendmsg(socket, &header, flags | MSG_NOSIGNAL));
    if (sent < 0) return ErrnoError("cannot send");
    for (iovec& part : parts) {
      const size_t used = std::min<size_t>(sent, part.iov_len);
      part = {static_cast<char*>(part.iov_base) + used, part.iov_len - used};
      sent -= used;
    }
    // A frame that has begun must be finished.
    flags &= ~MSG_DONTWAIT;
    header.msg_control = nullptr;
    header.msg_controllen = 0;
  }
  return absl::OkStatus();
}

absl::StatusOr<Frame> ReceiveFrame(int socket, size_t limit) {
  Frame frame;
  uint32_t length = 0;
  RETURN_IF_ERROR(
      ReceiveExactly(socket, reinterpret_cast<char*>(&length), sizeof(length), true, frame.fds));
  length = ntohl(length);
  if (length > limit) {
    return absl::OutOfRangeError(
        absl::StrCat("a message of ", length, " bytes is over the limit of ", limit));
  }
  frame.bytes.resize(length);
  RETURN_IF_ERROR(ReceiveExactly(socket, frame.bytes.data(), length, false, frame.fds));
  return frame;
}

bool IsClosed(const absl::Status& status) { return absl::IsAborted(status); }

}  // namespace spawnd
