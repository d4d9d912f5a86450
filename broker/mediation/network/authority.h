#pragma once

#include <openssl/types.h>

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "base/secret.h"
#include "policy/model/policy.h"

namespace spawnd::broker {

// A certificate authority for one sandbox.
struct Authority {
  std::string certificate;  // In PEM.
  Secret key;               // In PEM.
  std::shared_ptr<X509> parsed;
  std::shared_ptr<EVP_PKEY> parsed_key;
};

// With no `issuer`, the one that a sandbox trusts, whose key stays in the broker. With one, the one
// for its proxy, which can vouch only for the hosts of the profile's secrets.
absl::StatusOr<Authority> MakeAuthority(const policy::Profile& profile, const Authority* issuer);

}  // namespace spawnd::broker
