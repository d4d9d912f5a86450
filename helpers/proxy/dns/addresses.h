#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace spawnd::proxy {

// The made-up IPv4 addresses that stand for names in a sandbox. An address follows from its name,
// so one that a program has kept from an earlier proxy does not come to mean another host.
class NameAddresses {
 public:
  uint32_t AddressOf(const std::string& name);

  static bool IsMadeUp(const std::string& host);
  // Null unless AddressOf() has lately given `host`.
  const std::string* NameAt(const std::string& host) const;

 private:
  std::map<uint32_t, std::string> names_;
};

}  // namespace spawnd::proxy
