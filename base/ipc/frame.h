#pragma once

#include <cstring>
#include <deque>
#include <memory>
#include <span>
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

using SharedFd = std::shared_ptr<const UniqueFd>;
inline SharedFd Share(UniqueFd fd) { return std::make_shared<UniqueFd>(std::move(fd)); }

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

// One recvmsg, which gives 0 at a close. Descriptors are added to `fds`, and are an error if that
// is null.
absl::StatusOr<size_t> ReceiveSome(int socket, std::span<char> buffer, std::vector<UniqueFd>* fds,
                                   int flags);

// Frames that wait for room in a socket, so that their sender never does.
class Outbox {
 public:
  void Add(absl::string_view bytes, std::vector<SharedFd> fds = {});
  // Sends as much as fits. A full socket is no error.
  absl::Status Flush(int socket);

  bool empty() const { return frames_.empty(); }
  size_t size() const { return frames_.size(); }
  size_t bytes() const { return bytes_; }

 private:
  std::deque<std::pair<std::string, std::vector<SharedFd>>> frames_;
  size_t bytes_ = 0;
  size_t sent_ = 0;  // Of the first frame, with its length.
};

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
  const bool parsed = message.ParseFromString(frame.bytes);
  explicit_bzero(frame.bytes.data(), frame.bytes.size());  // A request can bring a secret.
  if (!parsed) return absl::DataLossError("malformed message");
  if (fds != nullptr) *fds = std::move(frame.fds);
  return message;
}

}  // namespace spawnd
