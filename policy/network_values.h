#ifndef SPAWND_POLICY_NETWORK_VALUES_H_
#define SPAWND_POLICY_NETWORK_VALUES_H_

#include <optional>
#include <vector>

#include "policy/document.h"
#include "policy/policy.h"

// Readers, like those of values.h, for the `network` table and a secret's hosts.
namespace spawnd::policy {

std::optional<HostRule> AllowedHost(const Value& value);
std::vector<HostRule> SecretHosts(const Value& list);
std::vector<int> LocalPorts(const Value& list);
std::optional<PortRange> PublishedPorts(const Value& value);

// Nothing for "" too, which is no fault.
std::optional<UpstreamProxy> Upstream(const Value& value);

}  // namespace spawnd::policy

#endif  // SPAWND_POLICY_NETWORK_VALUES_H_
