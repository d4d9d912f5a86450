#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "base/secret.h"
#include "policy/plan/access.h"

namespace spawnd::broker {

// The ids of one caller's and profile's placeholders. They come from a key in the state directory,
// so they last from one spawn and broker to the next, and say nothing of any value.
class PlaceholderIds {
 public:
  // The first broker to need the key makes it.
  absl::Status Load(const policy::BrokerConfig& config, const policy::Access& access);

  // With `from_caller`, it is this object's alone.
  std::string Of(const std::string& name, const policy::SecretSource& source) const;

 private:
  Secret key_;
  std::string owner_;
  std::string salt_;
};

}  // namespace spawnd::broker
