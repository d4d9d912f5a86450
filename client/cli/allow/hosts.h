#pragma once

#include "absl/algorithm/container.h"
#include "policy/model/routes.h"

// How a profile stands to an entry that could be added to its network.allow.
namespace spawnd::cli {

// Whether `allow` opens all that `entry` would.
inline bool OpensAllOf(const std::vector<policy::HostRule>& allow, policy::HostRule entry) {
  const auto opens = [&](int port) {
    entry.port = port;
    return policy::Opens(allow, entry);
  };
  return entry.port != 0 ? opens(entry.port) : opens(80) && opens(443);
}

// The entry of network.deny that would make `entry` useless, or null.
inline const policy::HostRule* DenierOf(const policy::Network& network,
                                        const policy::HostRule& entry) {
  const auto found = absl::c_find_if(network.deny, [&entry](const policy::HostRule& rule) {
    return (policy::IsAnyName(rule) || policy::NamesHosts(rule, entry)) &&
           (rule.port == 0 || rule.port == (entry.port == 0 ? 443 : entry.port));
  });
  return found == network.deny.end() ? nullptr : &*found;
}

}  // namespace spawnd::cli
