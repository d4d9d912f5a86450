#include "helpers/agent/known_hosts.h"

#include <chrono>

#include "absl/strings/str_split.h"
#include "base/ssh/known_hosts.h"
#include "helpers/agent/crypto.h"

namespace spawnd::gates {

std::string KnownHostsName(const GateConfig::Host& host) {
  return spawnd::KnownHostsName(host.name(), host.port());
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
  // OpenSSH defines no critical option for host certificates.
  if (certificate.has_critical_options) return "has an unknown critical option";
  // An empty list does not count as "any": it would make its holder every allowed host.
  for (WireReader names(certificate.principals); names.ok() && !names.done();) {
    if (HostPatternMatches(names.String(), host)) return "";
  }
  return "names no host in ssh_agent.hosts";
}

}  // namespace spawnd::gates
