#include "helpers/rpc/detached/kept_output.h"

#include <algorithm>
#include <bit>

namespace spawnd::rpc {
namespace {

constexpr size_t kBlockBytes = 64 << 10;
constexpr size_t kLeastBlockBytes = 256;

}  // namespace

void KeptOutput::Add(bool is_error, absl::string_view bytes) {
  while (!bytes.empty()) {
    if (end_ % kBlockBytes == 0) memory_ += blocks_.emplace_back().memory();
    Block& block = blocks_.back();
    const size_t size = block.bytes.size();
    const size_t count = std::min(bytes.size(), kBlockBytes - size);
    memory_ -= block.memory();
    if ((block.turns.size() % 2 == 1) != is_error) block.turns.push_back(size);
    // Powers of two, so that a full block has no room to spare.
    const size_t room = std::max(kLeastBlockBytes, std::bit_ceil(size + count));
    if (room > block.bytes.capacity()) block.bytes.reserve(room);
    block.bytes.append(bytes.data(), count);
    memory_ += block.memory();
    bytes.remove_prefix(count);
    end_ += count;
  }
  if (end_ - begin_ > kMaxBytes) begin_ = end_ - kMaxBytes;
  while (base_ + kBlockBytes <= begin_) Shrink();
}

KeptOutput::Piece KeptOutput::At(uint64_t offset) const {
  const Block& block = blocks_[(offset - base_) / kBlockBytes];
  const size_t from = offset % kBlockBytes;
  const auto next = std::upper_bound(block.turns.begin(), block.turns.end(), from);
  const size_t to = next == block.turns.end() ? block.bytes.size() : *next;
  return {(next - block.turns.begin()) % 2 == 1,
          absl::string_view(block.bytes).substr(from, to - from)};
}

void KeptOutput::Shrink() {
  memory_ -= blocks_.front().memory();
  blocks_.pop_front();
  base_ += kBlockBytes;
  begin_ = std::max(begin_, base_);
}

}  // namespace spawnd::rpc
