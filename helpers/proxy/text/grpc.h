#pragma once

#include <optional>
#include <string>

#include "helpers/proxy/text/filters.h"
#include "helpers/proxy/text/message.h"

namespace spawnd::proxy {

// Whether the body is a series of gRPC's messages.
bool IsGrpc(const Head& head);

// If `reply` is the proxy's refusal of a gRPC call: a reply with no body, which its client shows.
std::optional<Head> AsGrpcStatus(const Head& request, const Head& reply);

// Scrubs a series of gRPC's messages. It holds back no part of a whole one, which its client may be
// waiting for.
class GrpcScrubber final : public Filter {
 public:
  static constexpr size_t kMaxCompressedBytes = 16 << 20;

  // Unless `coding` is empty, a message that is compressed in it is passed on decoded.
  GrpcScrubber(Scrubber scrubber, std::string coding)
      : scrubber_(std::move(scrubber)), coding_(std::move(coding)) {}

  void Feed(std::string piece, bool last) override;
  std::string Next() override;
  bool holding() const override { return scrubber_.holding(); }
  void Release() override { Put(scrubber_.Release()); }

 private:
  void TakePart(std::string& plain);
  std::string Decoded();

  Scrubber scrubber_;
  const std::string coding_;
  std::string input_;
  size_t taken_ = 0;
  bool last_ = false;
  std::string prefix_;                // Of the next message, so far; or of a compressed one.
  size_t left_ = 0;                   // Of this message.
  std::unique_ptr<Decoder> decoder_;  // Set during a compressed one.
};

}  // namespace spawnd::proxy
