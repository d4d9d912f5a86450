#pragma once

#include <string>

#include "absl/status/status.h"
#include "policy/model/policy.h"
#include "spawnd/unique_fd.h"

namespace spawnd::broker {

// Has a sandbox's kernel turn TCP connections to the proxy's port, for programs that know no proxy.
// A listener on each port would keep the worker's own servers off it. This opens nothing: the
// connections stay in the sandbox, and are judged like any other.
class Redirect {
 public:
  Redirect() = default;
  // The sandbox's kRouteSocket and kFilterSocket.
  Redirect(UniqueFd routes, UniqueFd filter)
      : routes_(std::move(routes)), filter_(std::move(filter)) {}

  // Covers the addresses that the proxy gives names, and those in the profile's network.allow.
  // Until it is `needed` for names, it does nothing for a profile that lists no address.
  absl::Status Apply(const policy::Profile& profile, bool needed);

 private:
  UniqueFd routes_;
  UniqueFd filter_;
  std::string applied_;
};

}  // namespace spawnd::broker
