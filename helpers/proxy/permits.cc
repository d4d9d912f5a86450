#include "helpers/proxy/permits.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "base/net/hosts.h"

namespace spawnd::proxy {
namespace {

bool Names(const Settings::Rule& rule, const std::string& host) {
  return EntryNames(rule.host(), rule.wildcard(), rule.has_prefix_bits() ? rule.prefix_bits() : -1,
                    host);
}

bool IsLocalPort(const Settings& settings, const Endpoint& endpoint) {
  return IsLocalhost(endpoint.host) && absl::c_linear_search(settings.local_ports(), endpoint.port);
}

bool IsDenied(const Settings& settings, const Endpoint& endpoint) {
  return absl::c_any_of(settings.denied(), [&endpoint](const Settings::Rule& rule) {
    const bool loopback =
        rule.host() == "localhost" && !rule.wildcard() && IsLocalhost(endpoint.host);
    return (rule.host().empty() || loopback || Names(rule, endpoint.host) ||
            Names(rule, LeadsTo(endpoint.host))) &&
           (rule.port() == 0 || rule.port() == endpoint.port);
  });
}

bool Routes(const Settings::Rule& rule, const Endpoint& endpoint) {
  const int port = endpoint.port;
  return Names(rule, endpoint.host) &&
         (rule.port() == 0 ? port == 80 || port == 443 : port == rule.port());
}

bool Relays(const Settings& settings, const ToProxy::Relay& relay) {
  if (!relay.published()) return absl::c_linear_search(settings.local_ports(), relay.port());
  return absl::c_any_of(settings.published(), [&relay](const auto& range) {
    return range.first <= relay.port() && relay.port() <= range.second;
  });
}

}  // namespace

bool Opens(const Settings& settings, const Endpoint& endpoint) {
  if (IsLocalPort(settings, endpoint)) return true;
  if (IsDenied(settings, endpoint)) return false;
  return absl::c_any_of(settings.routes(),
                        [&](const auto& rule) { return Routes(rule, endpoint); }) ||
         (IsLocalhost(endpoint.host) && IsIpAddress(endpoint.host) &&
          Opens(settings, {"localhost", endpoint.port}));
}

bool MayOpen(const Settings& settings, const Endpoint& endpoint) {
  if (Opens(settings, endpoint)) return true;
  if (IsDenied(settings, endpoint)) return false;
  return absl::c_any_of(settings.asked(),
                        [&](const auto& rule) { return Routes(rule, endpoint); }) ||
         (IsLocalhost(endpoint.host) && IsIpAddress(endpoint.host) &&
          MayOpen(settings, {"localhost", endpoint.port}));
}

bool MayOpenAnyPort(const Settings& settings, const std::string& name) {
  const auto opens = [&](const Settings::Rule& rule) {
    const auto open = [&](int port) { return !IsDenied(settings, {name, port}); };
    return Names(rule, name) && (rule.port() == 0 ? open(80) || open(443) : open(rule.port()));
  };
  return absl::c_any_of(settings.routes(), opens) || absl::c_any_of(settings.asked(), opens);
}

bool IsOpenByWildcard(const Settings& settings, const Endpoint& endpoint) {
  const auto names = [&](const Settings::Rule& rule) {
    return rule.host() == endpoint.host && !rule.wildcard();
  };
  return !IsIpAddress(endpoint.host) && !IsLocalhost(endpoint.host) && Opens(settings, endpoint) &&
         absl::c_none_of(settings.routes(), names);
}

bool IsSwappedAt(const Settings::Placeholder& placeholder, const Endpoint& endpoint) {
  return absl::c_any_of(placeholder.hosts(), [&endpoint](const Settings::Rule& rule) {
    return Names(rule, endpoint.host) && (rule.port() == 0 || rule.port() == endpoint.port);
  });
}

bool IsIssuedAt(const Settings::Placeholder& login, const Endpoint& endpoint) {
  return login.token_host().host() == endpoint.host && login.token_host().port() == endpoint.port;
}

absl::string_view ValueOf(const Settings& settings, const std::string& name) {
  for (const Settings::Placeholder& one : settings.placeholders()) {
    if (one.name() == name) return one.value();
  }
  return {};
}

Permits::Permits(const ToProxy::Dialled& dialled, int port)
    : endpoints{{dialled.host(), port}},
      upstream(dialled.upstream()),
      needs_own_entry(dialled.needs_own_entry()) {
  if (dialled.approved()) approved.insert(dialled.host());
  // An upstream proxy's own address needs no entry.
  if (!upstream.empty()) return;
  for (const std::string& address : dialled.special_addresses()) {
    endpoints.push_back({address, port});
    if (dialled.approved()) approved.insert(address);
  }
  public_addresses.assign(dialled.public_addresses().begin(), dialled.public_addresses().end());
}

std::string Permits::WhyRevoked(const Settings& settings) const {
  if (relay && !Relays(settings, *relay)) {
    return absl::StrCat("the policy no longer gives it port ", relay->port());
  }
  if (endpoints.empty()) return "";
  for (const Endpoint& endpoint : endpoints) {
    if (!(approved.contains(endpoint.host) ? MayOpen : Opens)(settings, endpoint))
      return "it may no longer reach " + endpoint.ToString();
  }
  const Endpoint& destination = endpoints.front();
  const auto routes_as = [&](bool any_name) {
    const auto routes = [&](const Settings::Rule& rule) {
      return rule.host().empty() == any_name && Routes(rule, destination);
    };
    return absl::c_any_of(settings.routes(), routes) ||
           (approved.contains(destination.host) && absl::c_any_of(settings.asked(), routes));
  };
  if (needs_own_entry && routes_as(true) && !routes_as(false))
    return "the entry that it had for " + destination.ToString() + " is gone";
  for (const std::string& address : public_addresses) {
    if (IsDenied(settings, {address, destination.port})) return "it may no longer reach " + address;
  }
  if (upstream != settings.upstream() &&
      !(upstream.empty() && IsLocalPort(settings, destination))) {
    return "network.upstream has changed";
  }
  for (const std::string& name : secrets) {
    const bool kept = absl::c_any_of(settings.placeholders(), [&](const auto& one) {
      return one.name() == name && (!one.value().empty() || one.has_token_host()) &&
             IsSwappedAt(one, destination);
    });
    if (!kept) {
      return absl::StrCat("it may no longer send the value that ", name, " had to ",
                          destination.ToString());
    }
  }
  for (const Settings::Placeholder& one : settings.placeholders()) {
    const auto must_read = [&one](const Endpoint& endpoint) {
      return IsIssuedAt(one, endpoint) || (one.exclusive() && IsSwappedAt(one, endpoint));
    };
    if (unread && absl::c_any_of(endpoints, must_read))
      return absl::StrCat("its requests must now be read, for ", one.table());
  }
  return recheck ? recheck() : "";
}

}  // namespace spawnd::proxy
