#include "policy/model/parse/mode_checks.h"

#include <set>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/text.h"
#include "policy/model/keys/key.h"
#include "policy/model/parse/values/values.h"
#include "policy/model/routes.h"

namespace spawnd::policy {
namespace {

using Node = ProfileNode;

// The last parts of the keys of ssh_agent that `mode` leaves unused.
Strings AgentKeysUnusedBy(SshAgent::Mode mode) {
  const Profile profile = {.ssh_agent = {.mode = mode}};
  Strings names;
  for (const Key& key : Keys()) {
    if (key.table() == "ssh_agent" && !key.in_use(profile)) names.emplace_back(key.last_part());
  }
  return names;
}

std::optional<Value> OwnKey(const Node& node, absl::string_view section, absl::string_view key) {
  const std::optional<Value> table = node.table->Find(section);
  return table ? table->Find(key) : std::nullopt;
}

std::optional<Value> OwnAgentKey(const Node& node, absl::string_view key) {
  return OwnKey(node, "ssh_agent", key);
}

std::optional<Value> OwnOrInheritedAgentKey(const Node& node, absl::string_view key) {
  for (const Node* next = &node; next != nullptr; next = next->parent) {
    if (std::optional<Value> value = OwnAgentKey(*next, key)) return value;
  }
  return std::nullopt;
}

// Settings for an agent that neither the profile nor any that extends it turns on would be ignored.
void CheckUnusedAgent(const Node& node) {
  if (!node.table->Find("ssh_agent")) return;
  const Strings of_filter = AgentKeysUnusedBy(SshAgent::Mode::kForward);
  for (const std::string& key : AgentKeysUnusedBy(SshAgent::Mode::kOff)) {
    const std::optional<Value> value = OwnAgentKey(node, key);
    if (!value) continue;
    const bool filter =
        absl::c_linear_search(of_filter, key) || OwnOrInheritedAgentKey(node, "keys");
    value->Fail(absl::StrCat("has no effect while the agent is off; set mode = ",
                             Quoted(filter ? "filter" : "forward"), " or remove it"));
  }
}

// Forwarding would drop a restriction in silence. Like the next check, this blames only a profile
// that sets the key or the mode, and not each one that extends it.
void CheckForwardedAgent(const Node& node) {
  const std::optional<Value> mode = OwnAgentKey(node, "mode");
  for (const std::string& key : AgentKeysUnusedBy(SshAgent::Mode::kForward)) {
    if (const std::optional<Value> value = OwnAgentKey(node, key)) {
      value->Fail(R"(mode "forward" restricts nothing; set mode = "filter" or remove it)");
    } else if (mode && OwnOrInheritedAgentKey(node, key)) {
      mode->Fail(absl::StrCat(R"("forward" would drop the inherited )", Quoted(key),
                              R"(; use "filter", or extend a profile without it)"));
      return;
    }
  }
}

void CheckFilteredAgent(const Node& node) {
  const std::optional<Value> keys = OwnOrInheritedAgentKey(node, "keys");
  if (keys && !keys->IsEmptyList()) return;
  std::optional<Value> blamed = OwnAgentKey(node, "keys");
  if (!blamed) blamed = OwnAgentKey(node, "mode");
  if (blamed) {
    blamed->Fail(R"(mode "filter" needs "keys": at least one fingerprint or public key file)");
  }
}

void CheckAgent(const Node& node) {
  const SshAgent::Mode mode = node.profile.ssh_agent.mode;
  if (!node.agent_used && !node.orphan && mode == SshAgent::Mode::kOff) {
    CheckUnusedAgent(node);
    return;
  }
  if (node.parent != nullptr) node.parent->agent_used = true;
  if (node.orphan) return;
  if (mode == SshAgent::Mode::kForward) CheckForwardedAgent(node);
  if (mode == SshAgent::Mode::kFilter) CheckFilteredAgent(node);
}

// As with the agent, a profile with no network may hold keys for those that extend it.
void CheckNetwork(const Node& node) {
  const Network& network = node.profile.network;
  const bool used = node.network_used || node.orphan || network.mode != Network::Mode::kNone;
  if (used && node.parent != nullptr) node.parent->network_used = true;
  const bool host = network.mode == Network::Mode::kHost;
  if (node.orphan || (used && !host) || !node.table->Find("network")) return;
  const std::optional<Value> mode = OwnKey(node, "network", "mode");
  for (const Slot& slot : SlotsOf(node.profile)) {
    if (slot.key.table() != "network" || slot.InForce() || slot.IsDefault()) continue;
    const absl::string_view key = slot.key.last_part();
    if (const std::optional<Value> value = OwnKey(node, "network", key)) {
      value->Fail(absl::StrCat("has no effect with mode ", Quoted(host ? "host" : "none"),
                               R"(; set mode = "proxy" or remove it)"));
    } else if (host && mode) {
      mode->Fail(absl::StrCat(R"("host" would drop the inherited )", Quoted(key),
                              R"(; use "proxy", or set that key empty here)"));
    }
  }
}

// A profile that sets none of these keys is as right or wrong as its parent.
void CheckAskedHosts(const Node& node) {
  if (node.orphan || node.profile.network.ask.empty()) return;
  std::optional<Value> blamed;
  for (const char* key : {"ask", "allow", "deny", "local_ports"}) {
    if (!blamed) blamed = OwnKey(node, "network", key);
  }
  if (!blamed) blamed = OwnAgentKey(node, "hosts");
  if (!blamed) return;
  for (const std::string& fault : UnaskedHosts(node.profile)) blamed->Fail(fault);
}

std::optional<Value> OwnSecret(const Node& node, const std::string& name,
                               const SecretSource& secret) {
  if (secret.kind == SecretSource::Kind::kAws) return node.table->Find("aws");
  const std::pair<std::string, std::string> key = absl::StrSplit(secret.Table(name), '.');
  return OwnKey(node, key.first, key.second);
}

// A rule for a host that the secret is never sent to would be ignored.
void CheckRuleHosts(const Value& table, const SecretSource& secret) {
  Strings places = secret.fetch.value_or(Strings());
  for (const std::string& rule : secret.requests.value_or(Strings()))
    places.push_back(rule.substr(rule.find(' ') + 1));
  for (const auto& [place, refs] : secret.push.value_or(RefsByRepository()))
    places.push_back(place);
  for (const std::string& rule : secret.ask) places.push_back(rule.substr(rule.find(' ') + 1));
  for (const auto& [place, refs] : secret.ask_push) places.push_back(place);
  std::set<std::string> names;
  for (const std::string& place : places) names.insert(place.substr(0, place.find('/')));
  for (const std::string& name : names) {
    const HostRule wanted = ParseHostRule(name).value_or(HostRule());
    const auto meets = [&wanted](const HostRule& rule) {
      return (NamesHosts(rule, wanted) || NamesHosts(wanted, rule)) &&
             (rule.port == 0 || wanted.port == 0 || rule.port == wanted.port);
    };
    if (absl::c_none_of(secret.hosts, meets))
      table.Fail(absl::StrCat(
          "a rule names ", Quoted(name),
          R"(, which is not among its "hosts"; start the rule with one of those, or add it there)"));
  }
}

// Two sources for one of a lease's variables would give keys that do not belong together.
void CheckLease(const Node& node) {
  const std::optional<Value> own = node.table->Find("aws");
  const auto lease = node.profile.secrets.find(kAwsSecretKey);
  if (!own &&
      (lease == node.profile.secrets.end() || lease->second.kind != SecretSource::Kind::kAws))
    return;
  for (const std::string& name : SecretSource{.kind = SecretSource::Kind::kAws}.Variables("")) {
    std::optional<Value> blamed = OwnKey(node, "secrets", name);
    if (!blamed && name != kAwsSecretKey && node.profile.secrets.contains(name)) blamed = own;
    if (blamed)
      blamed->Fail(absl::StrCat("both aws and secrets supply ", name, "; keep one of them"));
  }
}

void CheckLogins(const Node& node) {
  std::set<std::string> urls;
  for (const auto& [name, secret] : node.profile.secrets) {
    if (!secret.token_url || urls.insert(ToText(*secret.token_url)).second) continue;
    if (const std::optional<Value> logins = node.table->Find("logins")) {
      logins->Fail("two logins have the same token_url; give each account a profile of its own");
    }
  }
}

// Only the proxy swaps a placeholder. A profile that sets none of these keys is as right or wrong
// as its parent.
void CheckPlaceholder(const Node& node, const std::string& name, const SecretSource& secret) {
  const std::optional<Value> own = OwnSecret(node, name, secret);
  if (own) {
    CheckRuleHosts(*own, secret);
    for (const std::string& fault : UnaskedUses(secret)) own->Fail(fault);
  }
  const auto refuse = [&](const char* network_key, const std::string& why,
                          const char* key = "hosts") {
    const std::optional<Value> blamed = own ? own->Find(key) : OwnKey(node, "network", network_key);
    if (blamed)
      blamed->Fail(
          absl::StrCat("the placeholder of ", secret.Label(name), " would be useless", why));
  };
  const Network& network = node.profile.network;
  if (network.mode != Network::Mode::kProxy) {
    refuse("mode", R"( without a proxy; set network.mode = "proxy", or drop that secret's hosts)");
    return;
  }
  for (const HostRule& rule : InterceptedFor(secret)) {
    if (!Opens(network.allow, rule) && !Opens(network.ask, rule)) {
      refuse("allow", absl::StrCat(" at ", Quoted(rule.ToString()), "; add that to network.allow"),
             absl::c_linear_search(secret.hosts, rule) ? "hosts" : "token_url");
    }
  }
}

}  // namespace

void CheckModes(const std::vector<ProfileNode*>& parents_first) {
  for (auto it = parents_first.rbegin(); it != parents_first.rend(); ++it) {
    const Node& node = **it;
    CheckAgent(node);
    CheckNetwork(node);
    CheckAskedHosts(node);
    CheckLease(node);
    CheckLogins(node);
    for (const auto& [name, secret] : node.profile.secrets) {
      if (!node.orphan && !secret.hosts.empty()) CheckPlaceholder(node, name, secret);
    }
  }
}

}  // namespace spawnd::policy
