#include "helpers/proxy/dns/addresses.h"

#include <arpa/inet.h>

#include "base/inside.h"

namespace spawnd::proxy {
namespace {

constexpr size_t kMostNames = 32768;

// 0 for any other text.
uint32_t Ipv4Of(const std::string& host) {
  in_addr address;
  return inet_pton(AF_INET, host.c_str(), &address) == 1 ? ntohl(address.s_addr) : 0;
}

}  // namespace

uint32_t NameAddresses::AddressOf(const std::string& name) {
  if (names_.size() >= kMostNames) names_.clear();
  for (size_t hash = std::hash<std::string>()(name);; ++hash) {
    const uint32_t address = uint32_t{kNamesNetwork} << 24 | (hash & 0xffffff);
    // Some programs take these for a network, or its broadcast address.
    if ((address & 0xff) == 0 || (address & 0xff) == 0xff) continue;
    if (names_.try_emplace(address, name).first->second == name) return address;
  }
}

bool NameAddresses::IsMadeUp(const std::string& host) {
  return Ipv4Of(host) >> 24 == kNamesNetwork;
}

const std::string* NameAddresses::NameAt(const std::string& host) const {
  const auto found = names_.find(Ipv4Of(host));
  return found == names_.end() ? nullptr : &found->second;
}

}  // namespace spawnd::proxy
