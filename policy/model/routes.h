#pragma once

#include <optional>
#include <span>
#include <string>

#include "absl/strings/string_view.h"
#include "base/net/hosts.h"
#include "policy/model/policy.h"

// Where a profile's proxy may go. A host is a name or an address, as CanonicalHost() gives it.
namespace spawnd::policy {

// The logins that the profile's agent filter names.
std::span<const Login> AgentLogins(const Profile& profile);

// A name in lower case with no final dot, or an address as inet_ntop writes it, with an IPv4 one
// never mapped into IPv6. Nothing for any other text, such as "127.1" or "0x7f000001", which a
// resolver would take for an address.
std::optional<std::string> CanonicalHost(absl::string_view text);

// Digits alone, from 1 to 65535.
bool ParsePort(absl::string_view text, int& port);

// [*.]HOST[:PORT]
std::optional<HostRule> ParseHostRule(absl::string_view text);

bool IsAddress(const std::string& host);

// False for loopback, link-local, private and other special addresses, and for IPv6 addresses that
// lead to such IPv4 ones.
bool IsPublicAddress(const std::string& address);

// Whether `rule` covers `host`, whatever the port.
bool NamesHost(const HostRule& rule, const std::string& host);

// Whether it is "*".
bool IsAnyName(const HostRule& rule);

// For network.deny and quiet, in which "*" is every host, and no port is every port.
bool IsListed(const std::vector<HostRule>& list, const std::string& host, int port);

// The key that lets the proxy go there, or null: network.allow, ssh_agent.hosts or
// network.local_ports. What opens "localhost" opens its two addresses.
const char* KeyThatOpens(const Profile& profile, const std::string& host, int port);

// The entries of network.allow, and then those of network.ask.
std::vector<HostRule> AllowedOrAsked(const Network& network);

// Whether the proxy may go there only with an approval.
bool NeedsApproval(const Profile& profile, const std::string& host, int port);

// The profile as it is for a connection to `host` that has been approved.
Profile WithApproved(Profile profile, const std::string& host);

// Whether a spawn, a host or a request of the profile's can need approval.
bool AsksAnything(const Profile& profile);

bool HasPlaceholders(const Profile& profile);

// Whether env.set or env.unset has the last word on that variable, or its secret is withheld.
bool IsOverridden(const Profile& profile, const std::string& name);

// Whether that entry of `secrets` is in use, as a placeholder.
bool IsPlaceholder(const Profile& profile, const std::string& name);

// Where the proxy ends TLS for it: its hosts, and a login's token endpoint.
std::vector<HostRule> InterceptedFor(const SecretSource& secret);

bool HasSecretFiles(const Profile& profile);

// Whether its sandboxes have a proxy or ports.
bool HasNetworkGate(const Profile& profile);

// Whether its sandboxes get a file of authorities to trust.
bool HasAuthorities(const Profile& profile);

// Whether `wide` covers every host that `narrow` does, whatever the ports.
bool NamesHosts(const HostRule& wide, const HostRule& narrow);

// Whether network.allow opens all the hosts of `rule` at its port, or at some port if it has none.
bool Opens(const std::vector<HostRule>& allow, const HostRule& rule);

bool MayPublish(const Network& network, int port);

}  // namespace spawnd::policy
