#include "helpers/agent/known_hosts.h"

#include <chrono>

#include "absl/strings/str_split.h"
#include "helpers/agent/crypto.h"

namespace spawnd::gates {
namespace {

constexpr uint32_t kSshPort = 22;
constexpr size_t kSaltBytes = 20;

// "*" is any run of characters and "?" is any one. `name` is in lower case.
bool PatternMatches(absl::string_view pattern, absl::string_view name) {
  // Only the latest star ever needs to take more.
  size_t after_star = 0;
  size_t star_end = 0;
  size_t at = 0;
  for (size_t i = 0; i < name.size();) {
    if (at < pattern.size() && pattern[at] == '*') {
      after_star = ++at;
      star_end = i;
    } else if (at < pattern.size() &&
               (pattern[at] == '?' || absl::ascii_tolower(pattern[at]) == name[i])) {
      ++at;
      ++i;
    } else if (after_star != 0) {
      at = after_star;
      i = ++star_end;
    } else {
      return false;
    }
  }
  return pattern.find_first_not_of('*', at) == absl::string_view::npos;
}

// `hashed` is "SALT|HASH".
bool HashMatches(absl::string_view hashed, absl::string_view name) {
  const std::vector<absl::string_view> parts = absl::StrSplit(hashed, '|');
  std::string salt;
  return parts.size() == 2 && absl::Base64Unescape(parts[0], &salt) && salt.size() == kSaltBytes &&
         absl::Base64Escape(HmacSha1(salt, name)) == parts[1];
}

bool HostsMatch(absl::string_view hosts, absl::string_view name) {
  if (absl::ConsumePrefix(&hosts, "|1|")) return HashMatches(hosts, name);
  bool matched = false;
  for (absl::string_view pattern : absl::StrSplit(hosts, ',')) {
    const bool negated = absl::ConsumePrefix(&pattern, "!");
    if (!PatternMatches(pattern, name)) continue;
    if (negated) return false;
    matched = true;
  }
  return matched;
}

}  // namespace

std::string KnownHostsName(const GateConfig::Host& host) {
  return host.port() == kSshPort ? host.name() : absl::StrCat("[", host.name(), "]:", host.port());
}

KnownHosts::KnownHosts(absl::string_view text) {
  for (absl::string_view line : absl::StrSplit(text, '\n')) {
    absl::string_view hosts = TakeWord(line);
    if (absl::StartsWith(hosts, "#")) continue;
    const absl::string_view marker =
        absl::StartsWith(hosts, "@") ? std::exchange(hosts, TakeWord(line)) : "";
    const std::optional<SshKey> key = ParseKeyLine(line);
    if (!key) continue;
    if (marker == "@revoked") {
      revoked_.insert(key->plain);
    } else if (marker.empty() || marker == "@cert-authority") {
      entries_.push_back({!marker.empty(), std::string(hosts), key->blob});
    }
  }
}

KnownHosts::Trust KnownHosts::Find(const GateConfig::Host& host) const {
  const std::string name = KnownHostsName(host);
  Trust trust;
  for (const Entry& entry : entries_) {
    if (!HostsMatch(entry.hosts, name)) continue;
    (entry.authority ? trust.authorities : trust.keys).insert(entry.key);
  }
  return trust;
}

bool KnownHosts::Revokes(const SshKey& key) const {
  return revoked_.contains(key.plain) ||
         (key.certificate && revoked_.contains(key.certificate->authority));
}

std::string KnownHosts::NameOf(const SshKey& key) const {
  for (const Entry& entry : entries_) {
    if (entry.authority || entry.key != key.plain) continue;
    std::string first = entry.hosts.substr(0, entry.hosts.find(','));
    if (first.find_first_of("|*?!") == std::string::npos) return first;
  }
  return "";
}

absl::string_view CertificateFault(const Certificate& certificate, absl::string_view host) {
  if (!Verify(certificate.authority, certificate.signature, certificate.signed_part)) {
    return "has no signature that can be verified";
  }
  if (!certificate.for_host) return "is not a host certificate";
  const time_t now = std::chrono::system_clock::to_time_t(std::chrono::system_clock::now());
  if (now < 0 || static_cast<uint64_t>(now) < certificate.valid_after) return "is not valid yet";
  if (static_cast<uint64_t>(now) >= certificate.valid_before) return "has expired";
  // None is defined for hosts.
  if (certificate.has_critical_options) return "has an unknown critical option";
  // An empty list does not count as "any": it would make its holder every allowed host.
  for (WireReader names(certificate.principals); names.ok() && !names.done();) {
    if (PatternMatches(names.String(), host)) return "";
  }
  return "names no host in ssh_agent.hosts";
}

}  // namespace spawnd::gates
