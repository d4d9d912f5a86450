#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "policy/model/load/load.h"
#include "policy/plan/access.h"
#include "policy/plan/paths/host.h"

namespace spawnd::policy {

// Something that a profile gives and a ceiling forbids. None of its text shows a secret.
struct Excess {
  std::string key;   // The profile's.
  std::string by;    // The ceiling's key that forbids it.
  std::string what;  // Such as "may connect to example.com".

  std::string ToString() const;
};

// `access` is the profile as the policy gives it, which no request has narrowed.
std::vector<Excess> ExcessesOver(const Ceiling& ceiling, const Access& access, const Views& views);

// Refuses, as CEILING_EXCEEDED, a profile that has any.
absl::Status CheckWithin(const Ceiling& ceiling, const Access& access, const Views& views);

// The same for a user's broker where only the system's is allowed.
absl::Status CheckBroker(const Ceiling& ceiling, const BrokerConfig& broker);

}  // namespace spawnd::policy
