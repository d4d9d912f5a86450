#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/string_view.h"

// A property that no input may break.
#define REQUIRE(condition) \
  ((condition) ? static_cast<void>(0) : spawnd::fuzz::Broken(__FILE__, __LINE__, #condition))

#define FUZZ_TARGET(function)                                               \
  extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) { \
    function(absl::string_view(reinterpret_cast<const char*>(data), size)); \
    return 0;                                                               \
  }

namespace spawnd::fuzz {

[[noreturn]] inline void Broken(const char* file, int line, const char* condition) {
  fprintf(stderr, "%s:%d: this does not hold: %s\n", file, line, condition);
  abort();
}

// Takes from the front of `input` up to a line of "%%", which divides an input into parts.
inline std::string TakeSection(absl::string_view& input) {
  constexpr absl::string_view kDivider = "\n%%\n";
  std::string section(input.substr(0, input.find(kDivider)));
  input.remove_prefix(std::min(input.size(), section.size() + kDivider.size()));
  return section;
}

// Choices that follow from an input without being part of it, so that a seed can be a plain sample.
class Dice {
 public:
  explicit Dice(absl::string_view input)
      : state_(std::hash<std::string_view>()({input.data(), input.size()})) {}

  size_t Below(size_t limit) {
    state_ = state_ * 6364136223846793005U + 1442695040888963407U;  // Knuth's generator.
    return (state_ >> 33) % limit;
  }

  // `bytes` as they might arrive: in a few pieces, none empty.
  std::vector<std::string> Cut(absl::string_view bytes) {
    constexpr size_t kMaxPieces = 16;
    std::vector<std::string> pieces;
    while (!bytes.empty()) {
      const size_t most = Below(2) == 0 ? 4 : bytes.size();
      pieces.emplace_back(pieces.size() + 1 < kMaxPieces ? bytes.substr(0, 1 + Below(most))
                                                         : bytes);
      bytes.remove_prefix(pieces.back().size());
    }
    return pieces;
  }

 private:
  uint64_t state_;
};

}  // namespace spawnd::fuzz
