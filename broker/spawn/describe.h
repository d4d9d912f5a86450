#pragma once

#include <functional>

#include "policy/plan/access.h"
#include "spawnd/v1/broker.pb.h"

namespace spawnd::broker {

// Names and sources, never values.
v1::Profile DescribeProfile(const policy::Access& access);

v1::Backend DescribeBackend(const policy::Access& access);

// Fills in the message's `restrict`. False if nothing is narrowed. Each name goes through `show`.
template <typename Message, typename Show = std::identity>
bool DescribeRestriction(const policy::Restriction& only, Message& out, Show show = {}) {
  if (only.empty()) return false;
  v1::Restriction& shown = *out.mutable_restrict();
  shown.set_read_only(only.read_only);
  shown.set_no_network(only.hosts && only.hosts->empty());
  shown.set_no_agent(only.no_agent);
  for (const policy::HostRule& host : only.hosts.value_or(std::vector<policy::HostRule>()))
    shown.mutable_only_hosts()->add_names(show(host.ToString()));
  if (only.secrets) shown.mutable_only_secrets();
  for (const std::string& name : only.secrets.value_or(std::set<std::string>()))
    shown.mutable_only_secrets()->add_names(show(name));
  return true;
}

inline void DescribePorts(const std::vector<policy::Publication>& ports,
                          google::protobuf::RepeatedPtrField<v1::PublishedPort>& out) {
  for (const policy::Publication& port : ports) {
    v1::PublishedPort& described = *out.Add();
    described.set_port(port.port);
    described.set_host_port(port.host_port);
  }
}

}  // namespace spawnd::broker
