#pragma once

#include <string>

#include "helpers/proxy/broker_link.h"
#include "helpers/proxy/formats/sigv4.h"

namespace spawnd::proxy {

// Has the profile's AWS lease renewed before it ends.
class LeaseKeeper {
 public:
  explicit LeaseKeeper(BrokerLink& broker) : broker_(broker) {}

  // Before a request is signed.
  Task<> Freshen(std::string name);
  // Throws a Refusal if there is none that can be used.
  Lease Current(const std::string& name) const;

 private:
  BrokerLink& broker_;
  std::string seen_;  // The lease that `renewal_` is for.
  absl::Time renewal_;
  absl::Time next_try_ = absl::InfinitePast();
};

}  // namespace spawnd::proxy
