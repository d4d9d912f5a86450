#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "base/secret.h"
#include "policy/model/policy.h"

namespace spawnd::broker {

// A certificate authority for one sandbox, in PEM.
struct Authority {
  std::string certificate;
  Secret key;
};

// A new one, which can vouch only for the hosts of the profile's secrets.
absl::StatusOr<Authority> MakeAuthority(const policy::Profile& profile);

}  // namespace spawnd::broker
