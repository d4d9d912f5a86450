#include "policy/model/routes.h"

#include <arpa/inet.h>

#include <cstring>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/text.h"

namespace spawnd::policy {
namespace {

constexpr size_t kMaxNameBytes = 253;
constexpr size_t kMaxLabelBytes = 63;

std::string Format(int family, const void* address) {
  char text[INET6_ADDRSTRLEN] = {};
  inet_ntop(family, address, text, sizeof(text));
  return text;
}

bool IsPublic(const uint8_t* ipv4) {
  // The first two bytes, and how many of their bits count.
  constexpr std::pair<uint16_t, int> kSpecial[] = {{0x0000, 8},  {0x0a00, 8},  {0x6440, 10},
                                                   {0x7f00, 8},  {0xa9fe, 16}, {0xac10, 12},
                                                   {0xc0a8, 16}, {0xc612, 15}, {0xe000, 3}};
  const int head = ipv4[0] << 8 | ipv4[1];
  if (head == 0xc000 && ipv4[2] == 0) return false;
  return absl::c_none_of(kSpecial, [head](const auto& range) {
    return (head ^ range.first) >> (16 - range.second) == 0;
  });
}

bool OpensPort(const HostRule& rule, int port) {
  return rule.port == 0 ? port == 80 || port == 443 : port == rule.port;
}

}  // namespace

std::optional<std::string> CanonicalHost(absl::string_view text) {
  if (text.size() > kMaxNameBytes + 1 || absl::StrContains(text, '\0')) return std::nullopt;
  in6_addr address;
  if (inet_pton(AF_INET, std::string(text).c_str(), &address) == 1)
    return Format(AF_INET, &address);
  if (inet_pton(AF_INET6, std::string(text).c_str(), &address) == 1) {
    return IN6_IS_ADDR_V4MAPPED(&address) ? Format(AF_INET, address.s6_addr + 12)
                                          : Format(AF_INET6, &address);
  }
  absl::ConsumeSuffix(&text, ".");
  const std::string name = absl::AsciiStrToLower(text);
  absl::string_view last;
  for (const absl::string_view label : absl::StrSplit(name, '.')) {
    const bool plain = absl::c_all_of(
        label, [](char c) { return absl::ascii_isalnum(c) || c == '-' || c == '_'; });
    if (!plain || label.empty() || label.size() > kMaxLabelBytes) return std::nullopt;
    last = label;
  }
  const bool number = absl::ConsumePrefix(&last, "0x") ? absl::c_all_of(last, absl::ascii_isxdigit)
                                                       : absl::c_all_of(last, absl::ascii_isdigit);
  return number ? std::nullopt : std::optional(name);
}

bool ParsePort(absl::string_view text, int& port) {
  return absl::c_all_of(text, absl::ascii_isdigit) && absl::SimpleAtoi(text, &port) && port > 0 &&
         port <= UINT16_MAX;
}

std::optional<HostRule> ParseHostRule(absl::string_view text) {
  HostRule rule = {.wildcard = absl::ConsumePrefix(&text, "*.")};
  const bool bracketed = absl::ConsumePrefix(&text, "[");
  const absl::string_view written = text.substr(0, text.find(bracketed ? ']' : ':'));
  text.remove_prefix(written.size());
  if (bracketed && !(absl::ConsumePrefix(&text, "]") && absl::StrContains(written, ':'))) {
    return std::nullopt;
  }
  rule.host = CanonicalHost(written).value_or("");
  if (rule.host.empty() || (rule.wildcard && IsAddress(rule.host))) return std::nullopt;
  if (text.empty() || (absl::ConsumePrefix(&text, ":") && ParsePort(text, rule.port))) return rule;
  return std::nullopt;
}

bool IsAddress(const std::string& host) { return IsIpAddress(host); }

bool IsPublicAddress(const std::string& address) {
  uint8_t bytes[sizeof(in6_addr)];
  if (inet_pton(AF_INET, LeadsTo(address).c_str(), bytes) == 1) return IsPublic(bytes);
  if (inet_pton(AF_INET6, address.c_str(), bytes) != 1) return false;
  constexpr uint8_t kTeredo[] = {0x20, 0x01, 0, 0};
  // Only 2000::/3 is global.
  return bytes[0] >> 5 == 1 && memcmp(bytes, kTeredo, sizeof(kTeredo)) != 0;
}

bool NamesHost(const HostRule& rule, const std::string& host) {
  return EntryNames(rule.host, rule.wildcard, rule.prefix_bits, host);
}

bool IsAnyName(const HostRule& rule) { return rule.wildcard && rule.host.empty(); }

bool IsListed(const std::vector<HostRule>& list, const std::string& host, int port) {
  return absl::c_any_of(list, [&](const HostRule& rule) {
    const bool loopback = rule.host == "localhost" && !rule.wildcard && IsLocalhost(host);
    return (IsAnyName(rule) || loopback || NamesHost(rule, host) ||
            NamesHost(rule, LeadsTo(host))) &&
           (rule.port == 0 || rule.port == port);
  });
}

std::span<const Login> AgentLogins(const Profile& profile) {
  const SshAgent& agent = profile.ssh_agent;
  if (agent.mode != SshAgent::Mode::kFilter || !agent.hosts) return {};
  return *agent.hosts;
}

const char* KeyThatOpens(const Profile& profile, const std::string& host, int port) {
  const Network& network = profile.network;
  if (network.mode != Network::Mode::kProxy) return nullptr;
  if (!IsListed(network.deny, host, port)) {
    for (const HostRule& rule : network.allow) {
      // The kernel takes these for the loopback, which `deny` may have by its own address.
      if (rule.prefix_bits >= 0 && (host == "0.0.0.0" || host == "::")) continue;
      if (NamesHost(rule, host) && OpensPort(rule, port)) return "network.allow";
    }
    for (const Login& login : AgentLogins(profile)) {
      if (login.port == port && CanonicalHost(login.host) == host) return "ssh_agent.hosts";
    }
    if (IsLocalhost(host) && IsAddress(host)) return KeyThatOpens(profile, "localhost", port);
  }
  const bool local = IsLocalhost(host) && absl::c_linear_search(network.local_ports, port);
  return local ? "network.local_ports" : nullptr;
}

std::vector<HostRule> AllowedOrAsked(const Network& network) {
  std::vector<HostRule> all = network.allow;
  all.insert(all.end(), network.ask.begin(), network.ask.end());
  return all;
}

bool NeedsApproval(const Profile& profile, const std::string& host, int port) {
  return !profile.network.ask.empty() && CanonicalHost(host) == host &&
         KeyThatOpens(profile, host, port) == nullptr &&
         KeyThatOpens(WithApproved({.network = profile.network}, host), host, port) != nullptr;
}

Profile WithApproved(Profile profile, const std::string& host) {
  Network& network = profile.network;
  // Anyone can point a name under a wildcard at a private address, which no approver would see.
  const auto spells = [&](const HostRule& rule) { return !rule.wildcard && rule.host == host; };
  if (!IsAddress(host) && absl::c_none_of(network.ask, spells))
    std::erase_if(network.ask, [](const HostRule& rule) { return !rule.wildcard; });
  network.allow = AllowedOrAsked(network);
  return profile;
}

bool AsksAnything(const Profile& profile) {
  return profile.ask || !profile.network.ask.empty() ||
         absl::c_any_of(profile.secrets, [](const auto& named) { return named.second.Asks(); });
}

bool HasPlaceholders(const Profile& profile) {
  return absl::c_any_of(profile.secrets,
                        [](const auto& named) { return !named.second.hosts.empty(); });
}

bool IsOverridden(const Profile& profile, const std::string& name) {
  if (profile.secrets.contains(name) && profile.secrets.at(name).withheld) return true;
  return !name.starts_with(kLoginPrefix) &&
         (profile.env.set.contains(name) || AnyGlobMatches(profile.env.unset, name));
}

bool IsPlaceholder(const Profile& profile, const std::string& name) {
  return profile.secrets.contains(name) && !profile.secrets.at(name).hosts.empty() &&
         !IsOverridden(profile, name);
}

std::vector<HostRule> InterceptedFor(const SecretSource& secret) {
  std::vector<HostRule> hosts = secret.hosts;
  if (secret.token_url) hosts.push_back(secret.token_url->host);
  return hosts;
}

bool HasSecretFiles(const Profile& profile) {
  return absl::c_any_of(profile.secrets, [](const auto& named) { return named.second.as_file; });
}

bool HasNetworkGate(const Profile& profile) {
  const Network& network = profile.network;
  if (network.mode != Network::Mode::kNone) return network.mode == Network::Mode::kProxy;
  return !network.local_ports.empty() || !network.publish.empty();
}

bool HasAuthorities(const Profile& profile) {
  return profile.network.mode == Network::Mode::kProxy &&
         (!profile.network.ca_files.empty() || HasPlaceholders(profile));
}

bool NamesHosts(const HostRule& wide, const HostRule& narrow) {
  if (narrow.prefix_bits >= 0 && (wide.prefix_bits < 0 || wide.prefix_bits > narrow.prefix_bits))
    return false;
  if (!narrow.wildcard) return NamesHost(wide, narrow.host);
  return wide.wildcard && (wide.host == narrow.host || NamesHost(wide, "*." + narrow.host));
}

bool Opens(const std::vector<HostRule>& allow, const HostRule& rule) {
  return absl::c_any_of(allow, [&rule](const HostRule& entry) {
    return NamesHosts(entry, rule) && (rule.port == 0 || OpensPort(entry, rule.port));
  });
}

bool MayPublish(const Network& network, int port) {
  return absl::c_any_of(network.publish, [port](const PortRange& range) {
    return range.first <= port && port <= range.last;
  });
}

}  // namespace spawnd::policy
