#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "helpers/proxy/proxy.pb.h"
#include "helpers/proxy/text/target.h"

namespace spawnd::proxy {

// Whether the broker would dial it.
bool Opens(const Settings& settings, const Endpoint& endpoint);
// The same, with an approval if it needs one.
bool MayOpen(const Settings& settings, const Endpoint& endpoint);
bool MayOpenAnyPort(const Settings& settings, const std::string& name);
// Whether it is open, and the policy does not spell its name out.
bool IsOpenByWildcard(const Settings& settings, const Endpoint& endpoint);

// `endpoint` is as the broker judged it.
bool IsSwappedAt(const Settings::Placeholder& placeholder, const Endpoint& endpoint);

// Whether that is the host of its token endpoint.
bool IsIssuedAt(const Settings::Placeholder& login, const Endpoint& endpoint);

// Empty if there is none.
absl::string_view ValueOf(const Settings& settings, const std::string& name);

// What an open connection needed from the policy. It may last only while the policy gives that.
struct Permits {
  Permits() = default;
  Permits(const ToProxy::Dialled& dialled, int port);

  // Empty if `settings` give it all.
  std::string WhyRevoked(const Settings& settings) const;

  // Its destination first, then other names and addresses that had to be allowed.
  std::vector<Endpoint> endpoints;
  std::set<std::string> approved;             // The hosts of those that an approval opened.
  std::vector<std::string> public_addresses;  // These had only not to be denied.
  std::string upstream;
  bool needs_own_entry = false;
  std::set<std::string> secrets;  // Those that it has carried.
  std::optional<ToProxy::Relay> relay;
  bool unread = false;  // It is a tunnel, which could carry any credential.
  // Set during a request that has a secret. Empty if the rules still allow that.
  std::function<std::string()> recheck;
};

}  // namespace spawnd::proxy
