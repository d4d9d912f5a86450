#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/strings/string_view.h"

namespace spawnd::proxy {

// One DNS query, and the replies to it.
class DnsQuery {
 public:
  // Nothing for a message that gets no reply: a reply itself, or less than a header.
  static std::optional<DnsQuery> Read(absl::string_view message);

  // Otherwise it has no name, and every reply says what is wrong with it.
  bool valid() const { return error_ == 0; }
  // In lower case, with no final dot, and with a backslash before any odd character.
  const std::string& name() const { return name_; }
  int type() const { return type_; }

  std::string NoSuchName() const;
  // The name exists, and has this IPv4 address and no other record.
  std::string Found(uint32_t address) const;

 private:
  std::string Reply(int code, const std::string& record) const;

  std::string header_;
  std::string question_;
  std::string name_;
  int type_ = 0;
  int error_ = 0;
};

}  // namespace spawnd::proxy
