#include "policy/review/reach.h"

#include <deque>
#include <set>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "base/paths.h"
#include "base/text.h"
#include "policy/model/backends.h"
#include "policy/model/routes.h"
#include "policy/plan/backends/backend.h"
#include "policy/review/sharing_groups.h"

namespace spawnd::policy {
namespace {

using StepKind = Step::Kind;

// For each place, this many of the profiles that it leads to are kept as examples.
constexpr size_t kExamples = 8;

std::string Reversed(const std::string& text) { return {text.rbegin(), text.rend()}; }

}  // namespace

// Profiles lead to places (a pattern, a path, an account), and places to profiles or other places,
// so that a thousand profiles that share one need two thousand edges and not a million.
class Reach::Graph {
 public:
  struct Way {
    size_t place;
    Step step;  // With no `to`.
  };
  struct Place {
    std::vector<size_t> profiles;
    std::vector<size_t> leads_here;               // Other places.
    std::vector<std::pair<size_t, size_t>> ways;  // A profile, and the index of its way.
  };
  struct Node {
    const Access* access;
    std::vector<Holding> holdings;
    bool runs_anything;
    std::vector<Way> ways;
    std::vector<size_t> places;  // That lead to it.

    const std::string& name() const { return access->profile.name; }
    Sharer AsSharer() const { return {&access->profile, &holdings}; }
  };

  Graph(const Review& review, bool guards_projects) : host_(review.host()) {
    for (const auto& [name, access] : review.profiles()) {
      index[name] = backwards_[Reversed(name)] = nodes.size();
      nodes.push_back({&access, policy::HoldingsOf(review, access), RunsAnything(access.profile)});
    }
    for (size_t i = 0; i < nodes.size(); ++i) Add(i);
    AddWorkspaces(guards_projects);
    LinkPaths();
  }

  std::vector<size_t> Matching(const std::string& pattern) const {
    const std::string start = pattern.substr(0, pattern.find('*'));
    const std::string end = Reversed(pattern.substr(pattern.rfind('*') + 1));
    const bool forwards = start.size() >= end.size();
    const auto& names = forwards ? index : backwards_;
    const std::string& prefix = forwards ? start : end;
    std::vector<size_t> found;
    for (auto it = names.lower_bound(prefix); it != names.end() && it->first.starts_with(prefix);
         ++it) {
      if (GlobMatches(pattern, nodes[it->second].name())) found.push_back(it->second);
      if (start == pattern) break;
    }
    absl::c_sort(found);
    return found;
  }

  Step StepTo(const Way& way, size_t to) const {
    Step step = way.step;
    step.to = nodes[to].name();
    step.controls = step.kind != StepKind::kSpawn || nodes[to].runs_anything;
    return step;
  }

  // Whether anything can be run under it.
  bool Runs(size_t profile) const {
    const auto& commands = nodes[profile].access->profile.commands;
    return !commands || !commands->empty();
  }

  std::vector<Node> nodes;
  std::vector<Place> places;
  std::map<std::string, size_t> index;

 private:
  // Whoever writes in a directory reaches the users of what lies below it, and of what holds it.
  enum Direction { kNone, kBelow, kAbove };
  // A workspace is a place of its own in each sharing group, whose number comes last.
  using Key = std::tuple<StepKind, Direction, std::string, size_t>;

  std::pair<size_t, bool> PlaceFor(const Key& key) {
    const auto [entry, is_new] = keys_.try_emplace(key, places.size());
    if (is_new) places.emplace_back();
    return {entry->second, is_new};
  }

  // With no user, it is every account on that host.
  size_t AccountPlace(const std::string& login) {
    return PlaceFor({StepKind::kAccount, kNone, absl::AsciiStrToLower(login), 0}).first;
  }

  void Leads(size_t place, size_t profile) {
    if (!Runs(profile)) return;
    places[place].profiles.push_back(profile);
    nodes[profile].places.push_back(place);
  }

  void Goes(size_t profile, size_t place, StepKind kind, const char* key,
            const std::string& detail) {
    Node& node = nodes[profile];
    places[place].ways.emplace_back(profile, node.ways.size());
    node.ways.push_back({place, {.kind = kind, .from = node.name(), .key = key, .detail = detail}});
  }

  const std::string& Real(const std::string& path) {
    const auto [entry, is_new] = real_.try_emplace(path);
    if (is_new) entry->second = host_.Resolve(path).path;
    return entry->second;
  }

  void Uses(size_t profile, StepKind kind, const std::string& path, size_t group = 0) {
    for (const Direction way : {kBelow, kAbove})
      Leads(PlaceFor({kind, way, Real(path), group}).first, profile);
  }

  void Writes(size_t i, StepKind kind, size_t group = 0, const char* because = "") {
    const auto add = [&](const char* key, const std::string& path) {
      for (const Direction way : {kBelow, kAbove}) {
        Goes(i, PlaceFor({kind, way, Real(path), group}).first, kind, key, path);
        nodes[i].ways.back().step.because = because;
      }
    };
    const Profile& profile = nodes[i].access->profile;
    for (const Grant& grant : profile.filesystem.write) add("filesystem.write", grant.from);
    if (!profile.workspace.writable) return;
    for (const std::string& root : profile.workspace.roots) add("workspace.roots", root);
  }

  void AddWorkspaces(bool guarded) {
    // In the order of SharingGroup::Why.
    constexpr const char* kBecause[] = {"", "workspace.shared_with", "may_spawn"};
    std::vector<Sharer> all;
    all.reserve(nodes.size());
    const std::vector<Holding> none;
    for (const Node& node : nodes)
      all.push_back({&node.access->profile, guarded ? &node.holdings : &none});
    size_t number = 0;
    for (const SharingGroup& group :
         SharingGroups(all, [this](const std::string& pattern) { return Matching(pattern); })) {
      ++number;
      for (const size_t i : group.users) {
        for (const std::string& root : all[i].profile->workspace.roots)
          Uses(i, StepKind::kWorkspace, root, number);
      }
      for (const size_t i : group.writers) {
        if (Runs(i)) Writes(i, StepKind::kWorkspace, number, kBecause[static_cast<int>(group.why)]);
      }
    }
  }

  void Add(size_t i) {
    const Profile& profile = nodes[i].access->profile;
    if (!Runs(i)) return;
    for (const std::string& pattern : profile.may_spawn) {
      const auto [place, is_new] = PlaceFor({StepKind::kSpawn, kNone, pattern, 0});
      for (const size_t other : is_new ? Matching(pattern) : std::vector<size_t>())
        Leads(place, other);
      Goes(i, place, StepKind::kSpawn, "may_spawn", pattern);
    }
    if (BackendOf(profile).logs_in) {
      const std::string account = BackendTarget(*nodes[i].access);
      Leads(AccountPlace(account), i);
      Leads(AccountPlace(Login{"", profile.backend.host, profile.backend.port}.ToString()), i);
      Goes(i, AccountPlace(account), StepKind::kAccount, "backend", account);
    }
    if (BackendOf(profile).remote || profile.network.mode != Network::Mode::kNone) {
      for (const Login& login : AgentLogins(profile)) {
        Goes(i, AccountPlace(login.ToString()), StepKind::kAccount, "ssh_agent.hosts",
             login.ToString());
      }
    }
    const Filesystem& files = profile.filesystem;
    for (const std::string& path : profile.env.path) Uses(i, StepKind::kPath, path);
    for (const auto* grants : {&files.read, &files.write, &files.home_files}) {
      for (const Grant& grant : *grants) Uses(i, StepKind::kGrant, grant.from);
    }
    Writes(i, StepKind::kPath);
    Writes(i, StepKind::kGrant);
  }

  void LinkPaths() {
    for (const auto& [key, place] : keys_) {
      const auto& [kind, direction, path, group] = key;
      for (std::string above = path; direction != kNone && above != "/";) {
        above = Dirname(above);
        const auto parent = keys_.find({kind, direction, above, group});
        if (parent == keys_.end()) continue;
        if (direction == kBelow) places[place].leads_here.push_back(parent->second);
        if (direction == kAbove) places[parent->second].leads_here.push_back(place);
        break;
      }
    }
  }

  const Host& host_;
  std::map<std::string, size_t> backwards_;
  std::map<Key, size_t> keys_;
  std::map<std::string, std::string> real_;
};

std::string Step::ToString() const {
  const std::string other = Quoted(to);
  switch (kind) {
    case StepKind::kSpawn:
      return absl::StrCat(Quoted(from), " may spawn ", other,
                          controls ? "" : " for its listed commands");
    case StepKind::kPath:
      return absl::StrCat(Quoted(from), " writes ", detail, ", which overlaps the PATH of ", other);
    case StepKind::kGrant:
      return absl::StrCat(Quoted(from), " writes ", detail, ", which overlaps a grant of ", other);
    case StepKind::kWorkspace:
      return absl::StrCat(Quoted(from), " writes ", detail, ", where ", other, " may work",
                          *because == 0 ? "" : absl::StrCat(", as ", because, " allows"));
    case StepKind::kAccount:
      break;
  }
  return absl::StrCat(Quoted(from), " shares the account ", detail, " with ", other);
}

Reach::Reach(const Review& review, bool guards_projects)
    : graph_(std::make_shared<Graph>(review, guards_projects)) {}

const std::vector<Holding>& Reach::HoldingsOf(const std::string& profile) const {
  return graph_->nodes[graph_->index.at(profile)].holdings;
}

Strings Reach::Matching(const std::string& pattern) const {
  Strings names;
  for (const size_t i : graph_->Matching(pattern)) names.push_back(graph_->nodes[i].name());
  return names;
}

std::map<std::string, Step> Reach::RoutesTo(const Strings& targets, bool controlling) const {
  const Graph& graph = *graph_;
  std::vector<bool> reached(graph.nodes.size());
  std::vector<bool> visited(graph.places.size());
  std::deque<size_t> queue;
  for (const std::string& name : targets) reached[queue.emplace_back(graph.index.at(name))] = true;
  std::map<std::string, Step> routes;
  for (; !queue.empty(); queue.pop_front()) {
    const size_t to = queue.front();
    for (std::vector<size_t> places = graph.nodes[to].places; !places.empty();) {
      const size_t at = places.back();
      places.pop_back();
      const Graph::Place& place = graph.places[at];
      const auto step = [&](const std::pair<size_t, size_t>& way) {
        return graph.StepTo(graph.nodes[way.first].ways[way.second], to);
      };
      // All ways to one place are of one kind.
      if (visited[at] || (controlling && !place.ways.empty() && !step(place.ways[0]).controls))
        continue;
      visited[at] = true;
      places.insert(places.end(), place.leads_here.begin(), place.leads_here.end());
      for (const auto& way : place.ways) {
        if (reached[way.first]) continue;
        reached[queue.emplace_back(way.first)] = true;
        routes.emplace(graph.nodes[way.first].name(), step(way));
      }
    }
  }
  return routes;
}

std::vector<Reach::Exposure> Reach::Exposures() const {
  const Graph& graph = *graph_;
  // Profiles with the same credentials make no better examples than one of them, and those that run
  // anything, or have the most, make the best.
  std::vector<size_t> order;
  std::vector<std::string> looks(graph.nodes.size());
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const Holding& one : graph.nodes[i].holdings) {
      absl::StrAppend(&looks[i], one.has_value(), absl::StrJoin(one.identity, "\t"), "\n");
    }
    if (!looks[i].empty()) order.push_back(i);
  }
  absl::c_stable_sort(order, [&graph](size_t a, size_t b) {
    return std::pair(graph.nodes[a].runs_anything, graph.nodes[a].holdings.size()) >
           std::pair(graph.nodes[b].runs_anything, graph.nodes[b].holdings.size());
  });
  std::vector<std::vector<size_t>> examples(graph.places.size());
  for (const size_t profile : order) {
    for (std::vector<size_t> places = graph.nodes[profile].places; !places.empty();) {
      const size_t at = places.back();
      places.pop_back();
      const auto alike = [&](size_t other) { return looks[other] == looks[profile]; };
      if (examples[at].size() >= kExamples || absl::c_any_of(examples[at], alike)) continue;
      examples[at].push_back(profile);
      absl::c_copy(graph.places[at].leads_here, std::back_inserter(places));
    }
  }

  std::vector<Exposure> found;
  for (const Graph::Node& node : graph.nodes) {
    std::map<std::pair<std::string, StepKind>, Exposure> best;
    for (const Graph::Way& way : node.ways) {
      for (const size_t other : examples[way.place]) {
        const Holding* lacked = FirstLacked(node.AsSharer(), graph.nodes[other].AsSharer());
        if (lacked == nullptr) continue;
        const Exposure exposure = {graph.StepTo(way, other), lacked};
        Exposure& kept = best.try_emplace({way.step.key, way.step.kind}, exposure).first->second;
        if (!kept.step.controls && exposure.step.controls) kept = exposure;
      }
    }
    for (auto& [key, exposure] : best) found.push_back(std::move(exposure));
  }
  return found;
}

}  // namespace spawnd::policy
