#pragma once

#include <optional>
#include <vector>

#include "policy/model/parse/document.h"
#include "policy/model/policy.h"

// Readers, like those of values.h, for the `network` table and a secret's hosts.
namespace spawnd::policy {

std::optional<HostRule> AllowedHost(const Value& value);
std::vector<HostRule> SecretHosts(const Value& list);
std::vector<int> LocalPorts(const Value& list);
std::optional<PortRange> PublishedPorts(const Value& value);

// Nothing for "" too, which is no fault.
std::optional<UpstreamProxy> Upstream(const Value& value);

}  // namespace spawnd::policy
