#include "helpers/proxy/permits.h"

#include <arpa/inet.h>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace spawnd::proxy {
namespace {

bool Names(const Settings::Rule& rule, const std::string& host) {
  if (!rule.wildcard()) return host == rule.host();
  in_addr address;
  return !absl::StrContains(host, ':') && inet_pton(AF_INET, host.c_str(), &address) != 1 &&
         host.ends_with("." + rule.host());
}

bool IsLocalPort(const Settings& settings, const Endpoint& endpoint) {
  const std::string& host = endpoint.host;
  return (host == "localhost" || host == "127.0.0.1" || host == "::1") &&
         absl::c_linear_search(settings.local_ports(), endpoint.port);
}

bool Opens(const Settings& settings, const Endpoint& endpoint) {
  const int port = endpoint.port;
  return IsLocalPort(settings, endpoint) ||
         absl::c_any_of(settings.routes(), [&](const Settings::Rule& rule) {
           return Names(rule, endpoint.host) &&
                  (rule.port() == 0 ? port == 80 || port == 443 : port == rule.port());
         });
}

bool Relays(const Settings& settings, const ToProxy::Relay& relay) {
  if (!relay.published()) return absl::c_linear_search(settings.local_ports(), relay.port());
  return absl::c_any_of(settings.published(), [&relay](const auto& range) {
    return range.first <= relay.port() && relay.port() <= range.second;
  });
}

}  // namespace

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
    : endpoints{{dialled.host(), port}}, upstream(dialled.upstream()) {
  // An upstream proxy's own address needs no entry.
  if (!upstream.empty()) return;
  for (const std::string& address : dialled.special_addresses()) {
    endpoints.push_back({address, port});
  }
}

std::string Permits::WhyRevoked(const Settings& settings) const {
  if (relay && !Relays(settings, *relay)) {
    return absl::StrCat("the policy no longer gives it port ", relay->port());
  }
  if (endpoints.empty()) return "";
  for (const Endpoint& endpoint : endpoints) {
    if (!Opens(settings, endpoint)) return "it may no longer reach " + endpoint.ToString();
  }
  const Endpoint& destination = endpoints.front();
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
