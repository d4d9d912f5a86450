#include <libpsl.h>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "policy/model/routes.h"
#include "policy/review/checks/checks.h"

namespace spawnd::policy {
namespace {

// Whoever connects to one of these can usually run programs there, with no password.
constexpr std::pair<int, const char*> kControlPorts[] = {
    {2375, "Docker's API"},         {2376, "Docker's API"},
    {4243, "Docker's API"},         {2379, "etcd"},
    {10250, "a kubelet"},           {16509, "libvirt"},
    {5005, "Java's debugger"},      {5678, "Python's debugger"},
    {9229, "Node's inspector"},     {5037, "Android's debugger"},
    {9222, "a browser's debugger"}, {6000, "an X server"},
};

const char* ServiceAt(int port) {
  const auto* found =
      absl::c_find_if(kControlPorts, [port](const auto& known) { return known.first == port; });
  return found == std::end(kControlPorts) ? nullptr : found->second;
}

// Whether anyone can get a name that it covers. An unlisted ending, such as "corp", is private.
bool CoversStrangers(const HostRule& rule) {
  if (!rule.wildcard || rule.host.empty()) return false;
  static const psl_ctx_t* const suffixes = psl_latest(nullptr);
  return psl_is_public_suffix2(suffixes, rule.host.c_str(), PSL_TYPE_ANY | PSL_TYPE_NO_STAR_RULE) !=
         0;
}

// Such as 0.0.0.0/1 and [2000::]/3, but not 10.0.0.0/8 or [fc00::]/7.
bool IsVastRange(const HostRule& rule) {
  if (rule.prefix_bits < 0) return false;
  if (FamilyOf(rule.host) == AF_INET) return rule.prefix_bits < 8;
  return rule.prefix_bits < 16 && !rule.host.starts_with('f');
}

void CheckDestinations(const Profile& profile, Findings& findings) {
  const auto add = [&](const char* id, const std::string& key, const std::string& entry,
                       const auto&... text) {
    findings.Add(id, profile, key, entry, absl::StrCat(Who(profile), " ", text...));
  };
  const Network& network = profile.network;
  for (const int port : network.local_ports) {
    const char* service = ServiceAt(port);
    if (service == nullptr || network.mode == Network::Mode::kHost) continue;
    add("control-port", "network.local_ports", absl::StrCat(port), "reaches the host's port ", port,
        ", which is usually ", service, ". That runs programs outside any sandbox.");
  }
  if (network.mode != Network::Mode::kProxy) return;
  for (const HostRule& rule : network.allow) {
    const std::string entry = rule.ToString();
    if (IsAnyName(rule) || IsVastRange(rule)) {
      add("any-host", "network.allow", entry, "allows ", Quoted(entry),
          ", so it can send whatever it reads to anyone.");
    } else if (CoversStrangers(rule)) {
      add("public-suffix", "network.allow", entry, "allows ", Quoted(entry),
          ". Anyone can get a name there, and be sent whatever it reads.");
    }
    if (const char* service = ServiceAt(rule.port)) {
      add("control-port", "network.allow", entry, "allows ", Quoted(entry), ", which is usually ",
          service, ". That runs programs outside any sandbox.");
    }
  }
  for (const auto& [name, secret] : profile.secrets) {
    for (const HostRule& rule : secret.hosts) {
      if (!IsPlaceholder(profile, name) ||
          !(IsAnyName(rule) || IsVastRange(rule) || CoversStrangers(rule))) {
        continue;
      }
      add("secret-to-strangers", secret.Table(name) + ".hosts", rule.ToString(), "may send ",
          secret.Label(name), " to ", Quoted(rule.ToString()),
          ". Anyone can have a host there, and be sent the value.");
    }
  }
}

}  // namespace

void CheckNetworks(const Review& review, Findings& findings) {
  for (const auto& [name, access] : review.profiles()) CheckDestinations(access.profile, findings);
}

}  // namespace spawnd::policy
