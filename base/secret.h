#pragma once

#include <cstddef>
#include <vector>

#include "absl/strings/string_view.h"

namespace spawnd {

// Bytes that must not leak. A Secret cannot be printed or copied by accident, compares in constant
// time, and wipes every buffer that it has used.
class Secret {
 public:
  Secret() = default;
  explicit Secret(absl::string_view bytes) { Append(bytes); }
  Secret(Secret&& other) noexcept { bytes_.swap(other.bytes_); }
  Secret& operator=(Secret&& other) noexcept;
  ~Secret() { Truncate(0); }

  Secret Clone() const { return Secret(Reveal()); }

  // `bytes` must not point into this secret.
  void Append(absl::string_view bytes);
  void Append(char byte) { Append(absl::string_view(&byte, 1)); }

  // Wipes and drops everything past `size`.
  void Truncate(size_t size);

  // The only way to the bytes, so that each use can be found.
  absl::string_view Reveal() const { return {bytes_.data(), bytes_.size()}; }

  size_t size() const { return bytes_.size(); }
  bool empty() const { return bytes_.empty(); }

  bool operator==(const Secret& other) const;

 private:
  std::vector<char> bytes_;
};

}  // namespace spawnd
