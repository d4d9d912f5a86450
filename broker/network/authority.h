#ifndef SPAWND_BROKER_NETWORK_AUTHORITY_H_
#define SPAWND_BROKER_NETWORK_AUTHORITY_H_

#include <string>

#include "absl/status/statusor.h"
#include "base/secret.h"
#include "policy/policy.h"

namespace spawnd::broker {

// A certificate authority for one sandbox, in PEM.
struct Authority {
  std::string certificate;
  Secret key;
};

// A new one, which can vouch only for the hosts of the profile's secrets.
absl::StatusOr<Authority> MakeAuthority(const policy::Profile& profile);

}  // namespace spawnd::broker

#endif  // SPAWND_BROKER_NETWORK_AUTHORITY_H_
