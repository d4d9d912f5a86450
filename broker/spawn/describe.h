#pragma once

#include "policy/plan/access.h"
#include "spawnd/v1/broker.pb.h"

namespace spawnd::broker {

// Names and sources, never values.
v1::Profile DescribeProfile(const policy::Access& access);

v1::Backend DescribeBackend(const policy::Access& access);

inline void DescribePorts(const std::vector<policy::Publication>& ports,
                          google::protobuf::RepeatedPtrField<v1::PublishedPort>& out) {
  for (const policy::Publication& port : ports) {
    v1::PublishedPort& described = *out.Add();
    described.set_port(port.port);
    described.set_host_port(port.host_port);
  }
}

}  // namespace spawnd::broker
