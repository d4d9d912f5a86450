#include "broker/mediation/network/egress.h"

#include "base/refusal.h"
#include "base/status.h"
#include "base/text.h"
#include "policy/model/routes.h"

namespace spawnd::broker {
namespace {

constexpr Reason kHostNotAllowed = {"HOST_NOT_ALLOWED", absl::StatusCode::kPermissionDenied};
constexpr Reason kAddressNotAllowed = {"ADDRESS_NOT_ALLOWED", absl::StatusCode::kPermissionDenied};

std::string Entry(const std::string& host, int port) {
  return Quoted(policy::HostRule{host, false, port == 80 || port == 443 ? 0 : port}.ToString());
}

absl::StatusOr<policy::Strings> AddressesOf(const std::string& host, Resolver resolve) {
  return policy::IsAddress(host) ? policy::Strings{host} : resolve(host);
}

}  // namespace

bool IsLocalPort(const policy::Profile& profile, const std::string& host, int port) {
  const char* key = policy::KeyThatOpens(profile, host, port);
  return key != nullptr && key == absl::string_view("network.local_ports");
}

bool IsOnlyForHttp(const policy::Profile& profile, const std::string& host, int port) {
  if (port != 80 || policy::IsAddress(host)) return false;
  policy::Profile rest = {.ssh_agent = profile.ssh_agent, .network = profile.network};
  std::erase_if(rest.network.allow, [](const policy::HostRule& rule) { return rule.port == 0; });
  return policy::KeyThatOpens(rest, host, port) == nullptr;
}

absl::StatusOr<std::string> JudgeDestination(const policy::Profile& profile,
                                             const std::string& host, int port) {
  const std::optional<std::string> name = policy::CanonicalHost(host);
  if (name && policy::KeyThatOpens(profile, *name, port) != nullptr) return *name;
  const std::string who = absl::StrCat("profile ", Quoted(profile.name), " may not reach ");
  if (!name) {
    return Refuse(kHostNotAllowed, who, Quoted(host),
                  ": that is neither a host's name nor an address in full. Use one that its "
                  "network.allow has.");
  }
  return Refuse(kHostNotAllowed, who, policy::HostRule{*name, false, port}.ToString(), ". Add ",
                Entry(*name, port), " to its network.allow.");
}

absl::StatusOr<UniqueFd> DialOut(const policy::Profile& profile, const std::string& host, int port,
                                 Resolver resolve, Dialler dial) {
  ASSIGN_OR_RETURN(const std::string name, JudgeDestination(profile, host, port));
  // As without the proxy: /etc/hosts may give "localhost" only one of them.
  if (IsLocalPort(profile, name, port)) return dial({"127.0.0.1", "::1"}, port);
  if (const auto& upstream = profile.network.upstream) {
    const absl::StatusOr<policy::Strings> addresses = AddressesOf(upstream->host, resolve);
    absl::StatusOr<UniqueFd> proxy =
        addresses.ok() ? dial(*addresses, upstream->port) : addresses.status();
    if (proxy.ok()) return proxy;
    return absl::UnavailableError(absl::StrCat("its network.upstream, ", upstream->host,
                                               ", is out of reach: ", proxy.status().message()));
  }
  ASSIGN_OR_RETURN(const policy::Strings found, AddressesOf(name, resolve));
  policy::Strings allowed;
  std::string refused;
  for (const std::string& text : found) {
    const std::string address = policy::CanonicalHost(text).value_or("");
    if (!policy::IsAddress(address)) continue;
    if (policy::IsPublicAddress(address) ||
        policy::KeyThatOpens(profile, address, port) != nullptr) {
      allowed.push_back(address);
    } else if (refused.empty()) {
      refused = address;
    }
  }
  if (!allowed.empty()) return dial(allowed, port);
  if (refused.empty()) return absl::UnavailableError("the name has no address");
  return Refuse(kAddressNotAllowed, "profile ", Quoted(profile.name), " may not reach ", name,
                " at ", refused, ", which is not a public address. If that is meant, add ",
                Entry(refused, port), " to its network.allow too.");
}

}  // namespace spawnd::broker
