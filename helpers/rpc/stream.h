#pragma once

#include <nghttp2/nghttp2.h>

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "helpers/rpc/loop.h"
#include "helpers/rpc/messages/link.pb.h"

namespace spawnd::rpc {

// Bytes that are added at one end and taken from the other.
class Buffer {
 public:
  absl::string_view view() const { return absl::string_view(bytes_).substr(taken_); }
  size_t size() const { return bytes_.size() - taken_; }
  void Add(absl::string_view bytes) { bytes_.append(bytes.data(), bytes.size()); }
  void Drop(size_t count);

 private:
  std::string bytes_;
  size_t taken_ = 0;
};

// One gRPC call on an HTTP/2 stream: its messages, deadline and status. The caller gets room to
// send only while a message is wanted, so input that nobody reads waits in the caller's own
// program.
class Stream {
 public:
  // `connection` sends what is queued on `session`, and keeps `origin`.
  Stream(nghttp2_session* session, int32_t id, Task& connection, const ToHelper::Connection& origin)
      : session_(session), id_(id), connection_(connection), origin_(origin) {}

  // For the call.
  const ToHelper::Connection& origin() const { return origin_; }
  const std::string& method() const { return method_; }
  absl::Time deadline() const { return deadline_; }
  // The next message, if it is all here. One that is too large fails at its first five bytes.
  absl::StatusOr<std::optional<std::string>> Take();
  // Whether the caller has closed its side, and all is taken.
  bool input_ended() const { return closed_ && input_.size() == 0; }
  void Write(absl::string_view message);
  // How much of what was written has yet to be sent.
  size_t backlog() const { return output_.size(); }
  // The status follows the backlog. Only the first counts.
  void Finish(const absl::Status& status);
  bool finished() const { return status_.has_value(); }

  // For the connection.
  void OnHeader(absl::string_view name, absl::string_view value);
  void OnData(absl::string_view bytes);
  void OnClose();
  // Ends the call now, and frees all that it holds.
  void Abort(const absl::Status& why);
  size_t held_bytes() const { return input_.size() + output_.size() + held_by_call; }

  // What serves it, until it is finished. It is woken at each change.
  std::unique_ptr<Task> call;
  size_t held_by_call = 0;
  // From BrokerLink::Keep(), until the last of its answer has left.
  std::shared_ptr<const void> kept;

 private:
  void Respond();
  ssize_t Provide(uint8_t* buffer, size_t room, uint32_t& flags);

  nghttp2_session* const session_;
  const int32_t id_;
  Task& connection_;
  const ToHelper::Connection& origin_;
  std::string method_;
  absl::Time deadline_ = absl::InfiniteFuture();
  Buffer input_;
  size_t uncredited_ = 0;  // Bytes that have come since the caller last got room.
  bool closed_ = false;
  Buffer output_;
  bool responding_ = false;
  std::optional<absl::Status> status_;
};

inline nghttp2_nv Header(absl::string_view name, absl::string_view value) {
  const auto bytes = [](absl::string_view text) {
    return reinterpret_cast<uint8_t*>(const_cast<char*>(text.data()));
  };
  return {bytes(name), bytes(value), name.size(), value.size(), NGHTTP2_NV_FLAG_NONE};
}

}  // namespace spawnd::rpc
