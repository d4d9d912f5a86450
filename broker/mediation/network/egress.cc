#include "broker/mediation/network/egress.h"

#include "absl/algorithm/container.h"
#include "absl/strings/cord.h"
#include "base/refusal.h"
#include "base/status.h"
#include "base/text.h"
#include "broker/mediation/network/tcp.h"
#include "policy/model/routes.h"

namespace spawnd::broker {
namespace {

constexpr Reason kHostNotAllowed = {"HOST_NOT_ALLOWED", absl::StatusCode::kPermissionDenied};
constexpr Reason kAddressNotAllowed = {"ADDRESS_NOT_ALLOWED", absl::StatusCode::kPermissionDenied};

// One sentence, which GatePolicy::Advise() may replace.
std::string HowToAllow(const policy::Profile& profile, const std::string& host, int port) {
  if (profile.network.mode != policy::Network::Mode::kProxy)
    return "A reload took this worker's proxy away: see `spawnctl describe " + profile.name + "`.";
  if (policy::IsListed(profile.network.deny, host, port)) return "Its network.deny has that.";
  if (host == "0.0.0.0" || host == "::") return "For a server of the worker's own, use localhost.";
  const std::string entry =
      policy::HostRule{host, false, port == 80 || port == 443 ? 0 : port}.ToString();
  const char* quote = entry.starts_with('[') ? "'" : "";
  return absl::StrCat("To add ", IsLocalhost(host) ? "the host's loopback" : "it",
                      " to network.allow, run `spawnctl allow -p ", profile.name, " ", quote, entry,
                      quote, "`.");
}

// Whether it is open only through entries that `is_vague`.
bool IsOpenOnlyBy(const policy::Profile& profile, const std::string& host, int port,
                  bool (*is_vague)(const policy::HostRule&)) {
  if (absl::c_none_of(profile.network.allow, is_vague)) return false;
  policy::Profile rest = {.ssh_agent = profile.ssh_agent, .network = profile.network};
  std::erase_if(rest.network.allow, is_vague);
  return policy::KeyThatOpens(rest, host, port) == nullptr;
}

// Those of a name's addresses that may be dialled. With `foreign`, this machine's are not public.
absl::StatusOr<policy::Strings> JudgeAddresses(const policy::Profile& profile,
                                               const std::string& name, int port,
                                               const policy::Strings& found, bool foreign) {
  policy::Strings allowed;
  std::string refused;
  for (const std::string& text : found) {
    const std::string address = policy::CanonicalHost(text).value_or("");
    if (!policy::IsAddress(address)) continue;
    if ((policy::IsPublicAddress(address) &&
         !policy::IsListed(profile.network.deny, address, port) &&
         !(foreign && IsOwnAddress(address))) ||
        policy::KeyThatOpens(profile, address, port) != nullptr) {
      allowed.push_back(address);
    } else if (refused.empty() || FamilyOf(refused) > FamilyOf(address)) {
      refused = address;  // A server is likelier to listen on IPv4.
    }
  }
  if (!allowed.empty()) return allowed;
  if (refused.empty()) return absl::UnavailableError("the name has no address");
  const bool denied = policy::IsListed(profile.network.deny, refused, port);
  absl::Status refusal =
      Refuse(kAddressNotAllowed, "profile ", Quoted(profile.name), " may not reach ", name, " at ",
             refused, denied ? "" : ", which is private or this machine's", ". ",
             HowToAllow(profile, refused, port));
  refusal.SetPayload(kRefusedAddress, absl::Cord(refused));
  return refusal;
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
  return port == 80 && !policy::IsAddress(host) &&
         IsOpenOnlyBy(profile, host, port,
                      [](const policy::HostRule& rule) { return rule.port == 0; });
}

bool IsOnlyByAnyName(const policy::Profile& profile, const std::string& host, int port) {
  return IsOpenOnlyBy(profile, host, port, policy::IsAnyName);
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
  return Refuse(kHostNotAllowed, who, policy::HostRule{*name, false, port}.ToString(), ". ",
                HowToAllow(profile, *name, port));
}

absl::StatusOr<UniqueFd> DialOut(const policy::Profile& profile, const std::string& host, int port,
                                 Resolver resolve, Dialler dial) {
  ASSIGN_OR_RETURN(const std::string name, JudgeDestination(profile, host, port));
  // As without the proxy: /etc/hosts may give "localhost" only one of them.
  if (IsLocalPort(profile, name, port)) return dial({"127.0.0.1", "::1"}, port);
  const bool any = IsOnlyByAnyName(profile, name, port);
  if (const auto& upstream = profile.network.upstream) {
    // It may be inside the same walls, so "*" does not ask it for a name that is private here.
    for (const std::string& here :
         any ? resolve(name).value_or(policy::Strings()) : policy::Strings())
      RETURN_IF_ERROR(JudgeAddresses(profile, name, port, {here}, any).status());
    const absl::StatusOr<policy::Strings> addresses = AddressesOf(upstream->host, resolve);
    absl::StatusOr<UniqueFd> proxy =
        addresses.ok() ? dial(*addresses, upstream->port) : addresses.status();
    if (proxy.ok()) return proxy;
    return absl::UnavailableError(absl::StrCat("its network.upstream, ", upstream->host,
                                               ", is out of reach: ", proxy.status().message()));
  }
  ASSIGN_OR_RETURN(const policy::Strings found, AddressesOf(name, resolve));
  ASSIGN_OR_RETURN(const policy::Strings allowed, JudgeAddresses(profile, name, port, found, any));
  return dial(allowed, port);
}

}  // namespace spawnd::broker
