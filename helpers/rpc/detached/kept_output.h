#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace spawnd::rpc {

// The last 4 MiB of a worker's two outputs, in the order read. It takes memory only as they come.
// An offset counts the bytes of both since the worker started.
class KeptOutput {
 public:
  static constexpr size_t kMaxBytes = 4 << 20;

  struct Piece {
    bool is_error;
    absl::string_view bytes;
  };

  uint64_t begin() const { return begin_; }
  uint64_t end() const { return end_; }
  size_t memory() const { return memory_; }

  void Add(bool is_error, absl::string_view bytes);
  // Up to 64 KiB of one output, from `offset`, which is kept. It lasts until the next change.
  Piece At(uint64_t offset) const;

  // Whether it has a block to give up, beside the latest.
  bool CanShrink() const { return blocks_.size() > 1; }
  void Shrink();

 private:
  // Each but the last is full.
  struct Block {
    std::string bytes;
    // Where the bytes turn from one output to the other. They start as standard output.
    std::vector<uint16_t> turns;

    size_t memory() const { return bytes.capacity() + turns.capacity() * sizeof(uint16_t); }
  };

  std::deque<Block> blocks_;
  uint64_t base_ = 0;  // The offset of the first block.
  uint64_t begin_ = 0;
  uint64_t end_ = 0;
  size_t memory_ = 0;
};

}  // namespace spawnd::rpc
