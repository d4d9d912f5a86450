#pragma once

#include <cstdint>
#include <string>

#include "absl/strings/string_view.h"

namespace spawnd {

// The one reader of SSH's wire format (RFC 4251). A read past the end gives zero or "", and the
// reader stays failed, so a parser reads all of its fields and then asks once.
class WireReader {
 public:
  explicit WireReader(absl::string_view bytes) : rest_(bytes) {}

  absl::string_view Bytes(size_t count) {
    failed_ = failed_ || count > rest_.size();
    if (failed_) return {};
    const absl::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  uint8_t Byte() { return Number(1); }
  uint32_t Uint32() { return Number(4); }
  uint64_t Uint64() { return Number(8); }
  absl::string_view String() { return Bytes(Uint32()); }

  absl::string_view rest() const { return rest_; }
  bool ok() const { return !failed_; }
  // Everything was read, and nothing more.
  bool done() const { return ok() && rest_.empty(); }

 private:
  uint64_t Number(size_t size) {
    uint64_t value = 0;
    for (const unsigned char byte : Bytes(size)) value = value << 8 | byte;
    return value;
  }

  absl::string_view rest_;
  bool failed_ = false;
};

inline std::string WireUint32(uint32_t value) {
  return {static_cast<char>(value >> 24), static_cast<char>(value >> 16),
          static_cast<char>(value >> 8), static_cast<char>(value)};
}

inline std::string WireString(absl::string_view bytes) {
  return WireUint32(bytes.size()).append(bytes.data(), bytes.size());
}

}  // namespace spawnd
