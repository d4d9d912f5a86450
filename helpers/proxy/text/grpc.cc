#include "helpers/proxy/text/grpc.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"

namespace spawnd::proxy {
namespace {

// A byte of flags, and the message's length.
constexpr size_t kGrpcPrefixBytes = 5;
constexpr char kCompressedFlag = 1;
constexpr size_t kGrpcPieceBytes = 64 << 10;

[[noreturn]] void TooLargeToSearch() {
  throw Refusal(502, "the server's compressed gRPC message is over the limit of 16 MiB.");
}

}  // namespace

bool IsGrpc(const Head& head) {
  std::string type =
      absl::AsciiStrToLower(absl::StrJoin(ValuesOf(head.fields, "Content-Type"), ""));
  type.resize(std::min(type.size(), type.find_first_of("+; ")));
  return type == "application/grpc" || type == "application/grpc-web";
}

std::optional<Head> AsGrpcStatus(const Head& request, const Head& reply) {
  if (!IsGrpc(request) || reply.status < 400 || !reply.reason.starts_with("spawnd: "))
    return std::nullopt;
  // UNAUTHENTICATED, UNAVAILABLE and PERMISSION_DENIED.
  const char* code = reply.status == 401 ? "16" : reply.status >= 500 ? "14" : "7";
  return Head{
      .status = 200,
      .fields = {{"content-type", ValuesOf(request.fields, "Content-Type")[0]},
                 {"grpc-status", code},
                 {"grpc-message",
                  absl::StrReplaceAll(absl::StripAsciiWhitespace(reply.reason), {{"%", "%25"}})}}};
}

void GrpcScrubber::Feed(std::string piece, bool last) {
  input_ += piece;
  last_ = last;
}

// With its prefix, which now says that it is not compressed.
std::string GrpcScrubber::Decoded() {
  const std::unique_ptr<Decoder> decoder = std::move(decoder_);
  const std::string message = decoder->Drain(kMaxCompressedBytes);
  if (message.size() > kMaxCompressedBytes) TooLargeToSearch();
  decoder->CheckEnd();
  std::string prefix(1, static_cast<char>(std::exchange(prefix_, {})[0] & ~kCompressedFlag));
  for (int shift = 24; shift >= 0; shift -= 8) prefix += static_cast<char>(message.size() >> shift);
  return prefix + message;
}

void GrpcScrubber::TakePart(std::string& plain) {
  if (left_ == 0) {
    prefix_ += input_[taken_++];
    if (prefix_.size() < kGrpcPrefixBytes) return;
    for (const unsigned char c : prefix_.substr(1)) left_ = left_ << 8 | c;
    if ((prefix_[0] & kCompressedFlag) != 0)
      decoder_ = Decoder::For({{"Content-Encoding", coding_}}, 502);
    if (decoder_ == nullptr) plain += std::exchange(prefix_, {});
    if (decoder_ != nullptr && left_ > kMaxCompressedBytes) TooLargeToSearch();
  }
  const absl::string_view part = absl::string_view(input_).substr(taken_, left_);
  taken_ += part.size();
  left_ -= part.size();
  if (decoder_ == nullptr) {
    plain.append(part.data(), part.size());
    return;
  }
  decoder_->Feed(part);
  if (left_ == 0) plain += Decoded();
}

std::string GrpcScrubber::Next() {
  std::string piece = Filter::Next();
  for (bool starved = false; piece.empty() && !starved;) {
    while (taken_ < input_.size() && piece.size() < kGrpcPieceBytes) TakePart(piece);
    starved = taken_ == input_.size();
    if (starved) input_.erase(0, std::exchange(taken_, 0));
    if (starved && last_) {
      if (decoder_ != nullptr) throw Refusal(502, "the server's gRPC message was cut short.");
      piece += std::exchange(prefix_, {});
    }
    scrubber_.Scrub(piece, starved && last_);
    if (starved && (left_ == 0 || decoder_ != nullptr)) piece += scrubber_.Release();
  }
  return piece;
}

}  // namespace spawnd::proxy
