#include "policy/model/parse/mode_checks.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "policy/model/keys/key.h"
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

// Only the proxy swaps a placeholder. A profile that sets none of these keys is as right or wrong
// as its parent.
void CheckPlaceholder(const Node& node, const std::string& name, const SecretSource& secret) {
  const std::optional<Value> own = OwnKey(node, "secrets", name);
  const auto refuse = [&](const char* network_key, const std::string& why) {
    const std::optional<Value> blamed =
        own ? own->Find("hosts") : OwnKey(node, "network", network_key);
    if (blamed) blamed->Fail(absl::StrCat("the placeholder of ", name, " would be useless", why));
  };
  const Network& network = node.profile.network;
  if (network.mode != Network::Mode::kProxy) {
    refuse("mode", R"( without a proxy; set network.mode = "proxy", or drop that secret's hosts)");
    return;
  }
  for (const HostRule& rule : secret.hosts) {
    if (!Opens(network.allow, rule)) {
      refuse("allow", absl::StrCat(" at ", Quoted(rule.ToString()), "; add that to network.allow"));
    }
  }
}

}  // namespace

void CheckModes(const std::vector<ProfileNode*>& parents_first) {
  for (auto it = parents_first.rbegin(); it != parents_first.rend(); ++it) {
    const Node& node = **it;
    CheckAgent(node);
    CheckNetwork(node);
    for (const auto& [name, secret] : node.profile.secrets) {
      if (!node.orphan && !secret.hosts.empty()) CheckPlaceholder(node, name, secret);
    }
  }
}

}  // namespace spawnd::policy
