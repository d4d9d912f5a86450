#include "base/secret.h"

#include <algorithm>
#include <cstring>

namespace spawnd {

Secret& Secret::operator=(Secret&& other) noexcept {
  if (this != &other) {
    Truncate(0);
    bytes_.swap(other.bytes_);
  }
  return *this;
}

void Secret::Append(absl::string_view bytes) {
  const size_t needed = size() + bytes.size();
  if (needed > bytes_.capacity()) {
    // The vector would grow by freeing its old buffer unwiped.
    std::vector<char> larger;
    larger.reserve(std::max(needed, 2 * size()));
    larger.assign(bytes_.begin(), bytes_.end());
    Truncate(0);
    bytes_.swap(larger);
  }
  bytes_.insert(bytes_.end(), bytes.begin(), bytes.end());
}

void Secret::Truncate(size_t size) {
  if (size >= bytes_.size()) return;
  explicit_bzero(bytes_.data() + size, bytes_.size() - size);
  bytes_.resize(size);
}

bool Secret::operator==(const Secret& other) const {
  if (size() != other.size()) return false;
  volatile char difference = 0;
  for (size_t i = 0; i < size(); ++i) difference = difference | (bytes_[i] ^ other.bytes_[i]);
  return difference == 0;
}

}  // namespace spawnd
