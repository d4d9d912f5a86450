#pragma once

#include <arpa/inet.h>

#include <cstring>
#include <string>

// What an entry of the policy's lists of hosts means, to the broker and the proxy alike. A name is
// in lower case with no final dot, and an address is as inet_ntop writes it.
namespace spawnd {

inline int FamilyOf(const std::string& address) {
  return address.find(':') == std::string::npos ? AF_INET : AF_INET6;
}

inline bool IsIpAddress(const std::string& host) {
  in_addr address;
  return FamilyOf(host) == AF_INET6 || inet_pton(AF_INET, host.c_str(), &address) == 1;
}

inline bool IsLocalhost(const std::string& host) {
  return host == "localhost" || host == "127.0.0.1" || host == "::1";
}

// The IPv4 address that NAT64 or 6to4 takes `host` to, or else `host`.
inline std::string LeadsTo(const std::string& host) {
  uint8_t bytes[sizeof(in6_addr)];
  char text[INET_ADDRSTRLEN];
  constexpr uint8_t kNat64[12] = {0, 0x64, 0xff, 0x9b};
  if (inet_pton(AF_INET6, host.c_str(), bytes) != 1) return host;
  const size_t at = memcmp(bytes, kNat64, sizeof(kNat64)) == 0 ? sizeof(kNat64)
                    : bytes[0] == 0x20 && bytes[1] == 0x02     ? 2
                                                               : 0;
  return at == 0 ? host : inet_ntop(AF_INET, bytes + at, text, sizeof(text));
}

// The first address of the range of `prefix_bits` that holds `host`, or "" for a name.
inline std::string FirstOfRange(const std::string& host, int prefix_bits) {
  in6_addr address = {};
  char text[INET6_ADDRSTRLEN];
  if (inet_pton(FamilyOf(host), host.c_str(), &address) != 1) return "";
  for (int bit = prefix_bits; bit < 128; ++bit) address.s6_addr[bit / 8] &= ~(0x80 >> bit % 8);
  return inet_ntop(FamilyOf(host), &address, text, sizeof(text));
}

// The first three are those of a policy::HostRule. "*" covers names that could be public.
inline bool EntryNames(const std::string& entry, bool wildcard, int prefix_bits,
                       const std::string& host) {
  if (prefix_bits >= 0) return FirstOfRange(host, prefix_bits) == entry;
  if (!wildcard) return host == entry;
  if (IsIpAddress(host)) return false;
  if (!entry.empty()) return host.ends_with("." + entry);
  return host.find('.') != std::string::npos && !host.ends_with(".localhost");
}

}  // namespace spawnd
