#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "spawnd/unique_fd.h"

namespace spawnd::proxy {

// A stored login, which the proxies of any number of brokers have open. It is two lines of 64 KiB,
// each "CHECKSUM SEQUENCE RECORD" and then spaces. A new record replaces the older of the two, so a
// crash leaves one whole, and a reader needs no lock.
class LoginFile {
 public:
  static constexpr size_t kLineBytes = 64 << 10;

  explicit LoginFile(UniqueFd file) : file_(std::move(file)) {}

  // By a logout.
  bool IsRemoved() const;

  // Reads it again if it has changed, and returns whether it had.
  bool Load();
  // Empty if there is none, or it is damaged.
  const std::string& record() const { return record_; }
  bool blank() const { return blank_; }

  // The right to ask for new tokens. A proxy that ends gives it up.
  bool TryLock();
  void Unlock();

  // Each returns 0 or an errno. Reserve() takes the room that Store() will need.
  int Reserve() const;
  int Store(const std::string& record);

 private:
  std::string Read(size_t line, size_t bytes) const;
  int Write(size_t offset, const std::string& bytes) const;

  const UniqueFd file_;
  std::array<std::string, 2> checksums_;  // As they were when each line was last whole.
  std::string record_;
  uint64_t sequence_ = 0;  // Of the record. Odd in the first line.
  bool blank_ = true;
  bool locked_ = false;
};

}  // namespace spawnd::proxy
