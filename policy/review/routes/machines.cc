#include "policy/review/routes/machines.h"

#include <ifaddrs.h>
#include <netdb.h>

#include "absl/algorithm/container.h"
#include "base/paths.h"
#include "base/ssh/key.h"
#include "base/ssh/known_hosts.h"
#include "base/text.h"
#include "policy/model/routes.h"

namespace spawnd::policy {
namespace {

constexpr size_t kMaxHostKeysBytes = 8 << 20;

bool MeansLoopback(const std::string& host) {
  if (IsAddress(host))
    return host.starts_with("127.") || host == "::1" || host == "0.0.0.0" || host == "::";
  return AnyGlobMatches({"localhost", "*.localhost", "localhost.localdomain", "ip6-localhost"},
                        host);
}

std::string AddressText(int family, const void* address) {
  char text[INET6_ADDRSTRLEN] = {};
  inet_ntop(family, address, text, sizeof(text));
  return text;
}

}  // namespace

void Machines::LookAround() {
  if (std::exchange(looked_, true) || review_.offline()) return;
  own_names_.insert(absl::AsciiStrToLower(review_.config().hostname));
  if (ifaddrs* list = nullptr; getifaddrs(&list) == 0) {
    for (const ifaddrs* each = list; each != nullptr; each = each->ifa_next) {
      const sockaddr* address = each->ifa_addr;
      if (address != nullptr && address->sa_family == AF_INET) {
        own_names_.insert(
            AddressText(AF_INET, &reinterpret_cast<const sockaddr_in*>(address)->sin_addr));
      } else if (address != nullptr && address->sa_family == AF_INET6) {
        own_names_.insert(
            AddressText(AF_INET6, &reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr));
      }
    }
    freeifaddrs(list);
  }
  sethostent(0);
  while (const hostent* entry = gethostent()) {
    const std::string address = AddressText(entry->h_addrtype, entry->h_addr_list[0]);
    addresses_.emplace(absl::AsciiStrToLower(entry->h_name), address);
    for (char** alias = entry->h_aliases; *alias != nullptr; ++alias)
      addresses_.emplace(absl::AsciiStrToLower(*alias), address);
  }
  endhostent();
  for (const char* type : {"ecdsa", "ed25519", "rsa"}) {
    const std::string path = absl::StrCat("/etc/ssh/ssh_host_", type, "_key.pub");
    const Strings* keys = review_.host().Resolve(path).is_file() ? review_.KeysIn(path) : nullptr;
    if (keys != nullptr) own_keys_.insert(keys->begin(), keys->end());
  }
}

const Machines::KnownHosts& Machines::Read(const std::string& path) {
  const auto [entry, is_new] = files_.try_emplace(path);
  KnownHosts& known = entry->second;
  if (!is_new || review_.offline()) return known;
  const Resolved file = review_.host().Resolve(path);
  const absl::StatusOr<std::string> text = review_.host().Read(file.path, kMaxHostKeysBytes);
  if (!text.ok()) {
    if (!file.absent())
      review_.Skip(absl::StrCat("host keys in ", Printable(path), ": ", text.status().message()));
    return known;
  }
  for (absl::string_view line : absl::StrSplit(*text, '\n', absl::SkipWhitespace())) {
    line = absl::StripAsciiWhitespace(line);
    const absl::string_view hosts = line.substr(0, line.find_first_of(" \t"));
    // An authority's key is not one machine's.
    if (hosts[0] == '#' || hosts[0] == '@') continue;
    const auto key = ParseKeyLine(absl::StripAsciiWhitespace(line.substr(hosts.size())));
    if (!key) continue;
    const std::string print = SshFingerprint(key->plain);
    if (hosts.find_first_of("|*?!") != absl::string_view::npos) {
      known.patterns.emplace_back(hosts, print);
      continue;
    }
    for (const absl::string_view name : absl::StrSplit(hosts, ','))
      known.by_name.emplace(absl::AsciiStrToLower(name), print);
  }
  return known;
}

Strings Machines::KeysOfHost(const std::string& name, const Strings& files) {
  Strings keys;
  for (const std::string& path : files) {
    const KnownHosts& known = Read(path);
    for (auto [it, end] = known.by_name.equal_range(name); it != end; ++it)
      keys.push_back(it->second);
    for (const auto& [hosts, key] : known.patterns) {
      if (HostsMatch(hosts, name)) keys.push_back(key);
    }
  }
  return keys;
}

const Machines::Machine& Machines::Of(const Login& login, const std::optional<Strings>& known_hosts,
                                      const Account& worker) {
  const Strings files = known_hosts.value_or(Strings{JoinPath(worker.home, ".ssh/known_hosts")});
  const std::string written = KnownHostsName(login.host, login.port);
  const auto [entry, is_new] = known_.try_emplace({written, files});
  Machine& machine = entry->second;
  if (!is_new) return machine;
  LookAround();
  Strings names = {CanonicalHost(login.host).value_or(login.host)};
  for (auto [it, end] = addresses_.equal_range(names[0]); it != end; ++it)
    names.push_back(it->second);
  for (const std::string& name : names) {
    const bool own = MeansLoopback(name) || own_names_.contains(name);
    if (own) machine.place = login.port == 22 ? Machine::kHere : Machine::kMaybeHere;
    machine.marks.push_back(KnownHostsName(own ? "localhost" : name, login.port));
  }
  for (std::string& key : KeysOfHost(written, files)) {
    if (own_keys_.contains(key)) machine.place = Machine::kHere;
    machine.marks.push_back(std::move(key));
  }
  return machine;
}

}  // namespace spawnd::policy
