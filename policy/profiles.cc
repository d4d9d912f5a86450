#include "policy/profiles.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "policy/schema.h"

namespace spawnd::policy {
namespace {

constexpr size_t kMaxProfiles = 10'000;
constexpr int kMaxExtendsDepth = 16;
// Each profile holds a copy of what it inherits, so a small file could otherwise fill the memory.
constexpr size_t kMaxResolvedBytes = 256 << 20;

struct Node {
  enum class State { kNew, kWaiting, kOrdered };

  const Value* table = nullptr;
  Node* parent = nullptr;
  State state = State::kNew;
  bool orphan = false;      // An `extends` here or above is at fault, and has been reported.
  bool agent_used = false;  // By this profile or one that extends it.
  int depth = 0;
  size_t weight = 0;
  Profile profile;
};
using Nodes = std::map<std::string, Node>;

Nodes Declare(const std::vector<Value>& tables, Names& names) {
  Nodes nodes;
  for (const Value& table : tables) {
    if (!IsProfileName(table.key())) {
      table.FailKey(absl::StrCat(Quoted(table.key()), " cannot name a profile: use at most ",
                                 kMaxProfileNameBytes, R"( letters, digits, ".", "_" and "-", )",
                                 "starting with a letter or digit"));
    }
    const auto [entry, is_new] = nodes.emplace(table.key(), Node{.table = &table});
    if (!is_new) {
      const Value& first = *entry->second.table;
      table.FailKey(absl::StrCat("profile ", Quoted(table.key()), " is already defined at ",
                                 Printable(first.file()), ":", first.line(), "; rename one"));
      Profile unused;
      ReadProfile(table, names, unused);
    }
  }
  return nodes;
}

void FindParent(Node& node, Nodes& nodes, bool complete) {
  const std::optional<Value> extends = node.table->Find("extends");
  if (!extends) return;
  const std::optional<std::string> name = extends->String();
  const auto parent = name ? nodes.find(*name) : nodes.end();
  node.orphan = parent == nodes.end();
  if (!node.orphan) {
    node.parent = &parent->second;
  } else if (name && complete) {
    extends->Fail(absl::StrCat("there is no profile ", Quoted(*name), "; define or include it"));
  }
}

void Disown(Node& node, absl::string_view why) {
  node.table->Find("extends").value_or(*node.table).Fail(why);
  node.parent = nullptr;
  node.orphan = true;
}

// Every profile after its parent, with cycles cut. A loop, because a chain may be 10,000 long.
std::vector<Node*> ParentsFirst(Nodes& nodes) {
  std::vector<Node*> order;
  for (auto& [name, start] : nodes) {
    std::vector<Node*> chain;
    Node* next = &start;
    for (; next != nullptr && next->state == Node::State::kNew; next = next->parent) {
      next->state = Node::State::kWaiting;
      chain.push_back(next);
    }
    if (next != nullptr && next->state == Node::State::kWaiting) {
      Disown(*chain.back(), absl::StrCat("a cycle: ", Quoted(next->table->key()),
                                         " leads back to this profile; remove one link"));
    }
    for (Node* node : chain) node->state = Node::State::kOrdered;
    order.insert(order.end(), chain.rbegin(), chain.rend());
  }
  return order;
}

void AddLines(const Value& table, const std::string& prefix, std::map<std::string, int>& lines) {
  if (!table.IsTable()) return;
  for (const Value& entry : table.Entries()) {
    lines[prefix + entry.key()] = entry.line();
    // No valid key is deeper than secrets.NAME.file.
    if (std::count(prefix.begin(), prefix.end(), '.') < 2) {
      AddLines(entry, absl::StrCat(prefix, entry.key(), "."), lines);
    }
  }
}

void Read(Node& node, Names& names) {
  if (node.parent != nullptr && node.parent->depth == kMaxExtendsDepth && !node.parent->orphan) {
    Disown(node,
           absl::StrCat("past the limit of ", kMaxExtendsDepth, " levels; shorten the chain"));
  }
  node.weight = node.table->Weight();
  if (const Node* parent = node.parent) {
    node.orphan = parent->orphan;
    node.depth = parent->depth + 1;
    if (!node.orphan) {
      node.weight += parent->weight;
      node.profile = parent->profile;
    }
  }
  node.profile.name = node.table->key();
  ReadProfile(*node.table, names, node.profile);
  std::map<std::string, int> lines;
  AddLines(*node.table, "", lines);
  node.profile.origins.Add({node.profile.name, node.table->file(), node.table->line()},
                           std::move(lines));
}

constexpr const char* kFilterKeys[] = {"keys", "hosts", "sign"};

std::optional<Value> OwnAgentKey(const Node& node, absl::string_view key) {
  const std::optional<Value> agent = node.table->Find("ssh_agent");
  return agent ? agent->Find(key) : std::nullopt;
}

std::optional<Value> OwnOrInheritedAgentKey(const Node& node, absl::string_view key) {
  for (const Node* next = &node; next != nullptr; next = next->parent) {
    if (std::optional<Value> value = OwnAgentKey(*next, key)) return value;
  }
  return std::nullopt;
}

// Settings for an agent that neither the profile nor any that extends it turns on would be ignored.
void CheckUnusedAgent(const Node& node) {
  const auto refuse = [&](const char* key, const char* mode) {
    if (const std::optional<Value> value = OwnAgentKey(node, key)) {
      value->Fail(absl::StrCat("has no effect while the agent is off; set mode = ", Quoted(mode),
                               " or remove it"));
    }
  };
  for (const char* key : {"socket", "known_hosts"}) {
    refuse(key, OwnOrInheritedAgentKey(node, "keys") ? "filter" : "forward");
  }
  for (const char* key : kFilterKeys) refuse(key, "filter");
}

// Forwarding would drop a restriction in silence. Like the next check, this blames only a profile
// that sets the key or the mode, and not each one that extends it.
void CheckForwardedAgent(const Node& node) {
  const std::optional<Value> mode = OwnAgentKey(node, "mode");
  for (const char* key : kFilterKeys) {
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

void CheckAgentSettings(const std::vector<Node*>& parents_first) {
  for (auto it = parents_first.rbegin(); it != parents_first.rend(); ++it) {
    const Node& node = **it;
    const SshAgent::Mode mode = node.profile.ssh_agent.mode;
    if (!node.agent_used && !node.orphan && mode == SshAgent::Mode::kOff) {
      CheckUnusedAgent(node);
      continue;
    }
    if (node.parent != nullptr) node.parent->agent_used = true;
    if (node.orphan) continue;
    if (mode == SshAgent::Mode::kForward) CheckForwardedAgent(node);
    if (mode == SshAgent::Mode::kFilter) CheckFilteredAgent(node);
  }
}

}  // namespace

std::map<std::string, Profile> ResolveProfiles(const std::vector<Value>& tables, Names& names) {
  if (tables.size() > kMaxProfiles) {
    tables[kMaxProfiles].FailKey("the policy is past the limit of 10,000 profiles");
    return {};
  }
  Nodes nodes = Declare(tables, names);
  for (auto& [name, node] : nodes) FindParent(node, nodes, names.complete());
  const std::vector<Node*> order = ParentsFirst(nodes);
  size_t weight = 0;
  for (Node* node : order) {
    Read(*node, names);
    weight += node->weight;
    if (weight > kMaxResolvedBytes) {
      node->table->FailKey(
          "the profiles, each with all that it inherits, are past the limit of 256 MiB; "
          "make their parents smaller");
      return {};
    }
  }
  if (names.complete()) CheckAgentSettings(order);
  std::map<std::string, Profile> profiles;
  for (auto& [name, node] : nodes) profiles.emplace(name, std::move(node.profile));
  return profiles;
}

}  // namespace spawnd::policy
