#include "helpers/proxy/text/filters.h"

namespace spawnd::proxy {
namespace {

// A decoder may keep a block of 128 KiB to itself, which a worker could read a part of.
constexpr size_t kLagBytes = 256 << 10;
// From one piece. Every other connection waits meanwhile.
constexpr size_t kMostDecodedBytes = 64 << 20;

}  // namespace

void BodyScrubber::Feed(std::string piece, bool last) {
  if (decoder_ != nullptr) {
    last_ = last;
    return decoder_->Feed(piece);
  }
  scrubber_.Scrub(piece, last);
  Put(std::move(piece));
}

std::string BodyScrubber::Next() {
  std::string piece = Filter::Next();
  while (piece.empty() && decoder_ != nullptr) {
    piece = decoder_->Next();
    const bool starved = piece.empty();
    if (starved && last_) decoder_->CheckEnd();
    scrubber_.Scrub(piece, starved && last_);
    if (starved) break;
  }
  return piece;
}

void BodyChecker::Feed(std::string piece, bool last) {
  decoded_.Feed(piece, last);
  size_t decoded = 0;
  for (size_t size = 0; decoded <= kMostDecodedBytes && (size = decoded_.Next().size()) != 0;)
    decoded += size;
  if (decoded_.found() || decoded > kMostDecodedBytes) {
    throw Refusal(502, "the server's compressed reply holds a secret, or is too dense to search.");
  }
  raw_.Scrub(piece, last);
  behind_ += piece;
  if (!last && behind_.size() < 2 * kLagBytes) return;
  const size_t ready = behind_.size() - (last ? 0 : kLagBytes);
  Put(behind_.substr(0, ready));
  behind_.erase(0, ready);
}

void StreamScrubber::PutScrubbed(Scrubber& scrubber, std::string bytes) {
  scrubber.Scrub(bytes, /*last=*/false);
  Put(bytes + scrubber.Release());
}

// RFC 6455, 5.2.
void StreamScrubber::TakeHeadByte(char byte) {
  head_ += byte;
  if (head_.size() < 2) return;
  // No extension was offered, and a server masks nothing.
  if ((head_[0] & 0x70) != 0 || (head_[1] & 0x80) != 0) {
    throw Refusal(502, "the server sent a WebSocket frame that is compressed or masked.");
  }
  const size_t extra = head_[1] == 126 ? 2 : head_[1] == 127 ? 8 : 0;
  if (head_.size() < 2 + extra) return;
  left_ = extra == 0 ? static_cast<unsigned char>(head_[1]) : 0;
  for (const unsigned char c : head_.substr(2)) left_ = left_ << 8 | c;
  in_control_ = (head_[0] & 0x08) != 0;
  Put(std::exchange(head_, {}));
}

void StreamScrubber::Feed(std::string piece, bool /*last*/) {
  if (!web_socket_) return PutScrubbed(data_, std::move(piece));
  for (size_t at = 0; at < piece.size();) {
    if (left_ == 0) {
      TakeHeadByte(piece[at++]);
      continue;
    }
    const size_t count = std::min<uint64_t>(left_, piece.size() - at);
    PutScrubbed(in_control_ ? control_ : data_, piece.substr(at, count));
    at += count;
    left_ -= count;
  }
}

}  // namespace spawnd::proxy
