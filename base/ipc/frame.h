#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "base/status.h"
#include "spawnd/unique_fd.h"

// Frames on a Unix stream socket: a four-byte big-endian length, then that many bytes, with any
// descriptors attached to the first byte. The descriptor channel and all of spawnd's own processes
// speak this.
namespace spawnd {

inline constexpr size_t kMaxFrameFds = 64;

struct Frame {
  std::string bytes;
  std::vector<UniqueFd> fds;
};

// Makes no copy of `bytes`. `flags` are those of sendmsg; with MSG_DONTWAIT, a full socket is an
// Unavailable error and nothing was sent.
absl::Status SendFrame(int socket, absl::string_view bytes, const std::vector<int>& fds = {},
                       int flags = 0);

// Blocks for one frame. A close between frames is an error that IsClosed() recognizes.
absl::StatusOr<Frame> ReceiveFrame(int socket, size_t limit);
bool IsClosed(const absl::Status& status);

template <typename Message>
absl::Status SendMessage(int socket, const Message& message, const std::vector<int>& fds = {},
                         int flags = 0) {
  return SendFrame(socket, message.SerializeAsString(), fds, flags);
}

// Descriptors that came with the message go to `fds`, or are closed.
template <typename Message>
absl::StatusOr<Message> ReceiveMessage(int socket, size_t limit,
                                       std::vector<UniqueFd>* fds = nullptr) {
  ASSIGN_OR_RETURN(Frame frame, ReceiveFrame(socket, limit));
  Message message;
  if (!message.ParseFromString(frame.bytes)) return absl::DataLossError("malformed message");
  if (fds != nullptr) *fds = std::move(frame.fds);
  return message;
}

}  // namespace spawnd
