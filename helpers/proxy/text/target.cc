#include "helpers/proxy/text/target.h"

#include <arpa/inet.h>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace spawnd::proxy {
namespace {

constexpr size_t kMaxHostBytes = 255;

// "" if `host` is no IPv6 address.
std::string Ipv6Bytes(const std::string& host) {
  std::string bytes(sizeof(in6_addr), '\0');
  return inet_pton(AF_INET6, host.c_str(), bytes.data()) == 1 ? bytes : "";
}

bool FitsInName(char c) { return absl::ascii_isalnum(c) || c == '-' || c == '.' || c == '_'; }

}  // namespace

bool Endpoint::Is(const Endpoint& other) const {
  if (port != other.port) return false;
  if (const std::string bytes = Ipv6Bytes(host); !bytes.empty()) {
    return bytes == Ipv6Bytes(other.host);
  }
  return absl::StripSuffix(host, ".") == absl::StripSuffix(other.host, ".");
}

std::string Endpoint::ToString(int default_port) const {
  const std::string name = absl::StrContains(host, ':') ? absl::StrCat("[", host, "]") : host;
  return port == default_port ? name : absl::StrCat(name, ":", port);
}

std::optional<Endpoint> SplitAuthority(absl::string_view text, int default_port) {
  if (!absl::c_all_of(text, absl::ascii_isgraph)) return std::nullopt;
  const bool bracketed = absl::ConsumePrefix(&text, "[");
  Endpoint endpoint = {absl::AsciiStrToLower(text.substr(0, text.find(bracketed ? ']' : ':'))),
                       default_port};
  text.remove_prefix(endpoint.host.size());
  const bool valid = bracketed
                         ? absl::ConsumePrefix(&text, "]") && !Ipv6Bytes(endpoint.host).empty()
                         : absl::c_all_of(endpoint.host, FitsInName);
  if (!valid || endpoint.host.empty() || endpoint.host.size() > kMaxHostBytes) return std::nullopt;
  if (!text.empty() &&
      !(absl::ConsumePrefix(&text, ":") && absl::c_all_of(text, absl::ascii_isdigit) &&
        absl::SimpleAtoi(text, &endpoint.port))) {
    return std::nullopt;
  }
  if (endpoint.port < 1 || endpoint.port > UINT16_MAX) return std::nullopt;
  return endpoint;
}

std::optional<Url> SplitUrl(absl::string_view text) {
  const bool https = absl::StartsWithIgnoreCase(text, "https://");
  if (!https && !absl::StartsWithIgnoreCase(text, "http://")) return std::nullopt;
  text.remove_prefix(text.find('/') + 2);
  text = text.substr(0, text.find('#'));
  const absl::string_view authority = text.substr(0, text.find_first_of("/?"));
  std::optional<Endpoint> endpoint = SplitAuthority(authority, https ? 443 : 80);
  if (!endpoint) return std::nullopt;
  text.remove_prefix(authority.size());
  return Url{https, *std::move(endpoint), absl::StrCat("/", absl::StripPrefix(text, "/"))};
}

}  // namespace spawnd::proxy
