// Readers for the network table and a secret's hosts.

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/inside.h"
#include "base/text.h"
#include "policy/model/parse/values/values.h"
#include "policy/model/routes.h"
#include "policy/requests/url.h"

namespace spawnd::policy {
namespace {

constexpr size_t kAbsent = absl::string_view::npos;
constexpr int kHttpPort = 80;

// What to write for a URL or a path. Of the text it gives only what is surely a host.
std::string InsteadOfUrl(absl::string_view text) {
  const size_t scheme = text.find("://");
  const absl::string_view rest = scheme == kAbsent ? text : text.substr(scheme + 3);
  std::optional<HostRule> rule = ParseHostRule(rest.substr(0, rest.find_first_of("/?#")));
  if (!rule || absl::StrContains(text, '@') ||
      (scheme == kAbsent && !absl::StrContains(rule->host, '.'))) {
    return R"(write the host alone, as in "example.com")";
  }
  if (rule->port == 0 && absl::StartsWith(text, "ssh://")) rule->port = Login().port;
  return "write " + Quoted(rule->ToString());
}

std::string WhyNoRule(const std::string& text) {
  if (ParseRoute(text)) {
    return R"(only network.allow, ask, deny and quiet take "*" or a range; list each host, as in )"
           R"("*.example.com")";
  }
  const std::pair<std::string, std::string> parts = absl::StrSplit(text, absl::MaxSplits('/', 1));
  const std::string host =
      CanonicalHost(absl::StripSuffix(absl::StripPrefix(parts.first, "["), "]")).value_or("");
  const bool address = IsAddress(host);
  if (address && !parts.second.empty() && absl::ascii_isdigit(parts.second[0])) {
    return R"(a range is its first address and the length of its prefix, as in "10.20.0.0/16", )"
           R"("10.20.0.0/16:5432" or "[fd00::]/8")";
  }
  if (text.find_first_of("/@") != kAbsent) {
    return "expected a host, with no scheme, user or path; " + InsteadOfUrl(text);
  }
  if (address && !text.starts_with('['))
    return "an IPv6 address goes in brackets; write " + Quoted("[" + text + "]");
  if (text.starts_with('.') || absl::StrContains(text, '*')) {
    return R"(a wildcard is "*." before a name, as in "*.example.com" or "*.example.com:8443")";
  }
  return "expected HOST[:PORT], with a name in ASCII or an address in full, and a port from 1 to "
         R"(65535: as in "example.com", "10.0.0.7:8443" or "[::1]:8080")";
}

std::optional<std::string> StrictlyDecoded(absl::string_view text) {
  std::string decoded = requests::PercentDecoded(text);
  // Each escape is two bytes shorter.
  const bool all =
      text.size() - decoded.size() == 2 * static_cast<size_t>(absl::c_count(text, '%'));
  return all ? std::optional(std::move(decoded)) : std::nullopt;
}

}  // namespace

std::optional<HostRule> ParseRoute(absl::string_view text) {
  HostRule rule = {.wildcard = text == "*" || absl::StartsWith(text, "*:")};
  const size_t slash = text.find('/');
  if (!rule.wildcard && slash == kAbsent) return ParseHostRule(text);
  const size_t colon = text.find(':', rule.wildcard ? 0 : slash);
  if (colon != kAbsent && !ParsePort(text.substr(colon + 1), rule.port)) return std::nullopt;
  if (rule.wildcard) return rule;
  const absl::string_view written = text.substr(0, slash);
  const absl::string_view bits = text.substr(0, colon).substr(slash + 1);
  const std::optional<HostRule> bracketed = ParseHostRule(written);
  rule.host =
      bracketed && bracketed->port == 0 ? bracketed->host : CanonicalHost(written).value_or("");
  // "10.20.3.4/16" may be a slip for one address, so it does not open 65,536.
  const bool valid = IsAddress(rule.host) && absl::c_all_of(bits, absl::ascii_isdigit) &&
                     absl::SimpleAtoi(bits, &rule.prefix_bits) &&
                     rule.prefix_bits <= (FamilyOf(rule.host) == AF_INET ? 32 : 128) &&
                     FirstOfRange(rule.host, rule.prefix_bits) == rule.host;
  return valid ? std::optional(rule) : std::nullopt;
}

// As with the agent, a guess keeps a bad mode from putting the blame on other keys as well.
Network::Mode NetworkMode(const Value& value) {
  const std::optional<int> mode = Choice(value, kNetworkModes);
  return mode ? static_cast<Network::Mode>(*mode) : Network::Mode::kProxy;
}

std::optional<HostRule> AllowedHost(const Value& value) {
  const std::optional<std::string> text = value.String();
  if (!text) return std::nullopt;
  if (std::optional<HostRule> rule = ParseHostRule(*text)) return rule;
  return value.Fail(WhyNoRule(*text));
}

std::optional<HostRule> NetworkEntry(const Value& value) {
  const std::optional<std::string> text = value.String();
  if (!text) return std::nullopt;
  if (std::optional<HostRule> rule = ParseRoute(*text)) return rule;
  return value.Fail(WhyNoRule(*text));
}

std::vector<HostRule> SecretHosts(const Value& list) {
  if (list.IsEmptyList()) {
    list.Fail("name at least one host, or remove it to give the worker the value itself");
  }
  return ListOf(list, AllowedHost);
}

std::vector<int> LocalPorts(const Value& list) {
  std::vector<int> ports;
  for (const Value& item : list.Items()) {
    const std::optional<int> port = Port(item);
    if (!port) continue;
    if (*port == kProxyPort) {
      item.Fail(absl::StrCat("port ", kProxyPort, " is the sandbox's proxy; use another"));
    } else if (absl::c_linear_search(ports, *port)) {
      item.Fail(absl::StrCat("port ", *port, " is listed twice; remove one"));
    } else if (ports.size() == kMaxLocalPorts) {
      list.Fail(absl::StrCat("past the limit of ", kMaxLocalPorts, " ports; list fewer"));
      break;
    } else {
      ports.push_back(*port);
    }
  }
  return ports;
}

std::optional<PortRange> PublishedPorts(const Value& value) {
  if (!value.IsString()) {
    const std::optional<int> port = Port(value);
    return port ? std::optional(PortRange{*port, *port}) : std::nullopt;
  }
  const std::optional<std::string> text = value.String();
  if (!text) return std::nullopt;
  const size_t dash = text->find('-');
  PortRange range;
  if (ParsePort(text->substr(0, dash), range.first) &&
      ParsePort(dash == kAbsent ? *text : text->substr(dash + 1), range.last) &&
      range.first <= range.last) {
    return range;
  }
  return value.Fail(R"(expected a port from 1 to 65535, or a rising range such as "8000-8099")");
}

std::optional<std::string> PortAudience(const Value& value) {
  constexpr const char* kAudiences[] = {"caller", "all"};
  return Choice(value, kAudiences) ? value.String() : std::nullopt;
}

std::optional<UpstreamProxy> Upstream(const Value& value) {
  constexpr absl::string_view kScheme = "http://";
  constexpr char kForm[] = R"(expected "http://[USER:PASSWORD@]HOST[:PORT]", or "" for none)";
  const std::optional<std::string> text = value.String();
  if (!text || text->empty()) return std::nullopt;
  if (!absl::StartsWithIgnoreCase(*text, kScheme)) {
    return value.Fail(absl::StrCat(kForm, "; only a plain HTTP proxy can be used"));
  }
  absl::string_view rest = absl::StripSuffix(absl::string_view(*text).substr(kScheme.size()), "/");
  UpstreamProxy proxy;
  if (const size_t at = rest.rfind('@'); at != kAbsent) {
    const std::pair<std::string, std::string> login =
        absl::StrSplit(rest.substr(0, at), absl::MaxSplits(':', 1));
    const std::optional<std::string> user = StrictlyDecoded(login.first);
    const std::optional<std::string> password = StrictlyDecoded(login.second);
    if (!user || !password) {
      return value.Fail(R"(in the user and password, "%" starts an escape; write "%25" for it)");
    }
    if (absl::StrContains(*user, ':')) return value.Fail(R"(the user's name cannot hold ":")");
    proxy.credentials = absl::StrCat(*user, ":", *password);
    rest.remove_prefix(at + 1);
  }
  const std::optional<HostRule> where = ParseHostRule(rest);
  if (!where || where->wildcard) return value.Fail(kForm);
  proxy.host = where->host;
  proxy.port = where->port == 0 ? kHttpPort : where->port;
  if (!proxy.credentials.empty())
    value.Blank(absl::StrCat(kScheme, "secret:secret@", where->ToString()));
  return proxy;
}

}  // namespace spawnd::policy
