#include "helpers/rpc/stream.h"

#include <arpa/inet.h>

#include <cstring>
#include <utility>

#include "absl/strings/numbers.h"
#include "base/daemon/event.h"
#include "base/refusal.h"
#include "base/text.h"
#include "proto/constants.h"

namespace spawnd::rpc {
namespace {

// Before each message: whether it is compressed, and its big-endian length.
constexpr size_t kPrefixBytes = 5;
constexpr size_t kMaxMethodBytes = 256;
// gRPC clients fail a call whose metadata is over 8 KiB, and escaping can triple a message.
constexpr size_t kMaxStatusBytes = 2400;

// Up to eight digits and a unit.
absl::Duration ParseTimeout(absl::string_view text) {
  constexpr absl::string_view kUnits = "HMSmun";
  constexpr absl::Duration kLengths[] = {absl::Hours(1),        absl::Minutes(1),
                                         absl::Seconds(1),      absl::Milliseconds(1),
                                         absl::Microseconds(1), absl::Nanoseconds(1)};
  const size_t unit = text.empty() ? kUnits.size() : kUnits.find(text.back());
  uint32_t count = 0;
  const bool valid =
      unit < kUnits.size() && absl::SimpleAtoi(text.substr(0, text.size() - 1), &count);
  return valid ? kLengths[unit] * count : absl::InfiniteDuration();
}

std::string PercentEncoded(absl::string_view text) {
  std::string encoded;
  for (const char& c : text) {
    // HTTP allows no blank at either end of a value.
    const bool plain = c == ' ' ? &c != &text.front() && &c != &text.back() : c > ' ' && c <= '~';
    encoded += plain && c != '%'
                   ? std::string(1, c)
                   : absl::StrCat("%", absl::Hex(static_cast<uint8_t>(c), absl::kZeroPad2));
  }
  return encoded;
}

}  // namespace

void Buffer::Drop(size_t count) {
  taken_ += count;
  if (taken_ < size()) return;
  // A new string, which gives a large message's memory back.
  std::string(view()).swap(bytes_);
  taken_ = 0;
}

absl::StatusOr<std::optional<std::string>> Stream::Take() {
  const absl::string_view input = input_.view();
  if (uint32_t length = 0; input.size() >= kPrefixBytes) {
    memcpy(&length, input.data() + 1, sizeof(length));
    length = ntohl(length);
    // The limit would apply only after a message had been inflated.
    if (input[0] != 0) return absl::UnimplementedError("this broker takes no compressed message");
    if (length > kMaxRequestBytes) {
      return Refuse(reason::kLimitExceeded, "a message of ", length, " bytes is over the limit of ",
                    kMaxRequestBytes, ". Send less at a time.");
    }
    if (input.size() - kPrefixBytes >= length) {
      std::string message(input.substr(kPrefixBytes, length));
      input_.Drop(kPrefixBytes + length);
      return message;
    }
  }
  if (closed_ && !input.empty()) return absl::InternalError("the call ended inside a message");
  if (!closed_ && uncredited_ != 0) {
    nghttp2_session_consume_stream(session_, id_, std::exchange(uncredited_, 0));
    connection_.Wake();
  }
  return std::nullopt;
}

void Stream::Write(absl::string_view message) {
  char prefix[kPrefixBytes] = {};
  const uint32_t length = htonl(message.size());
  memcpy(prefix + 1, &length, sizeof(length));
  output_.Add({prefix, sizeof(prefix)});
  output_.Add(message);
  Respond();
}

void Stream::Finish(const absl::Status& status) {
  if (status_) return;
  status_ = status;
  input_.Drop(input_.size());
  held_by_call = 0;
  Respond();
}

void Stream::OnHeader(absl::string_view name, absl::string_view value) {
  if (name == ":path") method_ = std::string(value.substr(0, kMaxMethodBytes));
  if (name == "grpc-timeout") deadline_ = MonotonicNow() + ParseTimeout(value);
}

void Stream::OnData(absl::string_view bytes) {
  if (status_) return;
  input_.Add(bytes);
  uncredited_ += bytes.size();
  if (call != nullptr) call->Wake();
}

void Stream::OnClose() {
  closed_ = true;
  if (call != nullptr) call->Wake();
}

void Stream::Abort(const absl::Status& why) {
  call.reset();
  // A status cannot follow part of a message. Clients read this code as RESOURCE_EXHAUSTED.
  if (output_.size() != 0) {
    nghttp2_submit_rst_stream(session_, NGHTTP2_FLAG_NONE, id_, NGHTTP2_ENHANCE_YOUR_CALM);
    output_.Drop(output_.size());
    status_.reset();
  }
  Finish(why);
}

void Stream::Respond() {
  connection_.Wake();
  if (std::exchange(responding_, true)) {
    nghttp2_session_resume_data(session_, id_);
    return;
  }
  const nghttp2_nv headers[] = {Header(":status", "200"),
                                Header("content-type", "application/grpc"),
                                Header("grpc-accept-encoding", "identity")};
  const nghttp2_data_provider body = {
      {.ptr = this},
      [](nghttp2_session*, int32_t, uint8_t* buffer, size_t room, uint32_t* flags,
         nghttp2_data_source* source,
         void*) { return static_cast<Stream*>(source->ptr)->Provide(buffer, room, *flags); }};
  nghttp2_submit_response(session_, id_, headers, std::size(headers), &body);
}

ssize_t Stream::Provide(uint8_t* buffer, size_t room, uint32_t& flags) {
  const size_t count = output_.view().copy(reinterpret_cast<char*>(buffer), room);
  output_.Drop(count);
  if (count != 0 && call != nullptr) call->Wake();
  if (!status_ || output_.size() != 0) return count != 0 ? count : ssize_t{NGHTTP2_ERR_DEFERRED};

  const std::string code = absl::StrCat(status_->raw_code());
  const std::string message = PercentEncoded(ToUtf8(status_->message().substr(0, kMaxStatusBytes)));
  const std::string why = ReasonOf(*status_);
  std::vector<nghttp2_nv> trailers = {Header("grpc-status", code)};
  if (!message.empty()) trailers.push_back(Header("grpc-message", message));
  if (!why.empty()) trailers.push_back(Header(kReasonMetadataKey, why));
  if (nghttp2_submit_trailer(session_, id_, trailers.data(), trailers.size()) != 0) {
    return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
  }
  flags |= NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
  return count;
}

}  // namespace spawnd::rpc
