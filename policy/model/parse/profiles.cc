#include "policy/model/parse/profiles.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "policy/model/parse/lineage.h"
#include "policy/model/parse/mode_checks.h"
#include "policy/model/parse/schema.h"

namespace spawnd::policy {
namespace {

constexpr size_t kMaxProfiles = 10'000;
constexpr int kMaxExtendsDepth = 16;
// Each profile holds a copy of what it inherits, so a small file could otherwise fill the memory.
constexpr size_t kMaxResolvedBytes = 256 << 20;

using Node = ProfileNode;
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
    // No valid key is deeper than secrets.NAME.git.push.
    if (std::count(prefix.begin(), prefix.end(), '.') < 3) {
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
  node.with_parent =
      node.table->AsProfile(node.parent == nullptr || node.orphan ? nullptr : node.parent->table);
  node.table = &*node.with_parent;
  node.profile.name = node.table->key();
  ReadProfile(*node.table, names, node.profile);
  std::map<std::string, int> lines = {{MarkOfDepth(node.depth), node.table->line()}};
  AddLines(*node.table, "", lines);
  node.profile.origins.Add({node.profile.name, node.table->file(), node.table->line()},
                           std::move(lines));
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
  if (names.complete()) CheckModes(order);
  std::map<std::string, Profile> profiles;
  for (auto& [name, node] : nodes) profiles.emplace(name, std::move(node.profile));
  return profiles;
}

}  // namespace spawnd::policy
