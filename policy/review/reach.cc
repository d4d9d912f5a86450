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
#include "policy/review/routes/approvals.h"
#include "policy/review/routes/each_caller.h"
#include "policy/review/routes/machines.h"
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
    StepKind kind;
    std::vector<size_t> profiles;
    std::vector<size_t> leads_here;               // Other places.
    std::vector<std::pair<size_t, size_t>> ways;  // A profile, and the index of its way.
  };
  struct Node {
    const Access* access;
    std::vector<Holding> holdings;
    bool runs_anything;
    bool runs_callers_files;
    std::vector<Way> ways;
    std::vector<size_t> places;  // That lead to it.

    const std::string& name() const { return access->profile.name; }
    Sharer AsSharer() const { return {&access->profile, &holdings}; }
  };

  Graph(const Review& review, bool guards_projects)
      : review_(review), host_(review.host()), machines_(review) {
    for (const auto& [name, access] : review.profiles()) {
      index[name] = backwards_[Reversed(name)] = nodes.size();
      nodes.push_back({&access, policy::HoldingsOf(review, access), RunsAnything(access.profile),
                       !CallersFiles(review, access).empty()});
      if (const std::string own = WithoutCaller(name); own != name)
        copies_[absl::StrCat(own, "/", name)] = nodes.size() - 1;
      any_asks |= access.profile.ask;
      const std::vector<int>& ports = access.profile.network.local_ports;
      local_ports_.insert(ports.begin(), ports.end());
    }
    for (size_t i = 0; i < nodes.size(); ++i) Add(i);
    AddWorkspaces(guards_projects);
    LinkPaths();
  }

  std::vector<size_t> Matching(const std::string& pattern) const {
    const std::string start = pattern.substr(0, pattern.find('*'));
    const std::string end = Reversed(pattern.substr(pattern.rfind('*') + 1));
    // One caller's copies of the profiles start alike.
    const bool forwards = start.size() >= end.size() || start.find('/') != std::string::npos;
    // And "*/" stands for every caller.
    const std::string own =
        pattern.starts_with("*/") ? pattern.substr(2, pattern.find('*', 2) - 2) : "";
    const bool by_own = own.size() > end.size();
    const auto& names = by_own ? copies_ : forwards ? index : backwards_;
    const std::string& prefix = by_own ? own : forwards ? start : end;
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
    if (step.kind == StepKind::kSpawn) step.controls = nodes[to].runs_anything;
    if (step.kind == StepKind::kCaller)
      step.controls = nodes[to].runs_anything || nodes[to].runs_callers_files;
    const Access& target = *nodes[to].access;
    if (step.kind == StepKind::kSpawn || step.kind == StepKind::kCaller) {
      if (target.profile.ask) step.approvers = ApproversOf(review_, target.profile);
    } else if (!copies_.empty()) {
      const Access& source = *nodes[index.at(step.from)].access;
      step.across =
          source.caller.uid != target.caller.uid && !IsNobodys(source) && !IsNobodys(target);
    }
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
  std::vector<Step> owner_logins;
  std::vector<std::pair<Login, Step>> local_logins;
  bool any_asks = false;

 private:
  // Whoever writes in a directory reaches the users of what lies below it, and of what holds it.
  enum Direction { kNone, kBelow, kAbove };
  // A workspace is a place of its own in each sharing group, whose number comes last.
  using Key = std::tuple<StepKind, Direction, std::string, size_t>;

  std::pair<size_t, bool> PlaceFor(const Key& key) {
    const auto [entry, is_new] = keys_.try_emplace(key, places.size());
    if (is_new) places.push_back({std::get<StepKind>(key)});
    return {entry->second, is_new};
  }

  // With no user, it is every account on that machine.
  size_t AccountPlace(const std::string& user, const std::string& mark) {
    const std::string name = absl::StrCat(absl::AsciiStrToLower(user), "@", mark);
    return PlaceFor({StepKind::kAccount, kNone, name, 0}).first;
  }

  // It leads to the profiles that match.
  size_t PatternPlace(StepKind kind, const std::string& pattern) {
    const auto [place, is_new] = PlaceFor({kind, kNone, pattern, 0});
    for (const size_t other : is_new ? Matching(pattern) : std::vector<size_t>())
      Leads(place, other);
    return place;
  }

  void Leads(size_t place, size_t profile) {
    if (!Runs(profile)) return;
    places[place].profiles.push_back(profile);
    nodes[profile].places.push_back(place);
  }

  void Goes(size_t profile, size_t place, StepKind kind, const char* key, const std::string& detail,
            bool possibly = false) {
    Node& node = nodes[profile];
    places[place].ways.emplace_back(profile, node.ways.size());
    node.ways.push_back(
        {place,
         {.kind = kind, .from = node.name(), .key = key, .detail = detail, .possibly = possibly}});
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

  // A socket works in a read-only mount too.
  void Listens(size_t i, size_t group) {
    const Profile& profile = nodes[i].access->profile;
    for (const Grant& grant : profile.filesystem.write)
      Uses(i, StepKind::kSocket, grant.from, group);
    if (!profile.workspace.writable) return;
    for (const std::string& root : profile.workspace.roots) Uses(i, StepKind::kSocket, root, group);
  }

  void Connects(size_t i, const char* key, const std::string& path, size_t group) {
    if (!nodes[i].runs_anything) return;
    for (const Direction way : {kBelow, kAbove}) {
      Goes(i, PlaceFor({StepKind::kSocket, way, Real(path), group}).first, StepKind::kSocket, key,
           path, /*possibly=*/true);
    }
  }

  void AddPorts(size_t i) {
    const Network& network = nodes[i].access->profile.network;
    // Port 0 stands for all.
    const auto place = [this](int port) {
      return PlaceFor({StepKind::kSocket, kNone, absl::StrCat(port), 0}).first;
    };
    if (network.mode == Network::Mode::kHost) {
      if (nodes[i].runs_anything && !BackendOf(nodes[i].access->profile).remote)
        Goes(i, place(0), StepKind::kSocket, "network.mode", "the host's ports", /*possibly=*/true);
      return;
    }
    if (!network.publish.empty()) Leads(place(0), i);
    for (const PortRange& range : network.publish) {
      for (auto port = local_ports_.lower_bound(range.first);
           port != local_ports_.end() && *port <= range.last; ++port) {
        Leads(place(*port), i);
      }
    }
    for (const int port : nodes[i].runs_anything ? network.local_ports : std::vector<int>()) {
      Goes(i, place(port), StepKind::kSocket, "network.local_ports", absl::StrCat("port ", port),
           /*possibly=*/true);
    }
  }

  // Nothing confines a login to this machine. With no user, it may be anyone's.
  void LogsInHere(size_t i, const char* key, const Login& login, bool possibly) {
    const Step step = {.kind = StepKind::kOwner,
                       .from = nodes[i].name(),
                       .key = key,
                       .detail = login.ToString(),
                       .possibly = possibly || login.user.empty()};
    local_logins.emplace_back(login, step);
    if (login.user.empty() || login.user == "root" || login.user == review_.config().owner.name)
      return owner_logins.push_back(step);
    const auto& rules = review_.policy().callers;
    const std::optional<Account> user =
        review_.offline() ? ImaginedUser(login.user) : FindUser(login.user);
    if (!rules || !user) return;
    for (const CallerRule& rule : *rules) {
      const bool matches = absl::c_linear_search(rule.users, user->uid) ||
                           absl::c_any_of(rule.groups, std::bind_front(IsMember, std::cref(*user)));
      if (!matches && (rule.groups.empty() || !review_.offline())) continue;
      for (const std::string& pattern : rule.profiles) {
        Goes(i, PatternPlace(StepKind::kCaller, pattern), StepKind::kCaller, key, login.ToString(),
             possibly || !matches);
      }
    }
  }

  // Returns the machine's marks.
  const Strings& LogsIn(size_t i, const char* key, const Login& login,
                        const std::optional<Strings>& known_hosts) {
    using Machine = Machines::Machine;
    const Machine& machine = machines_.Of(login, known_hosts, nodes[i].access->worker);
    for (const std::string& mark : machine.marks)
      Goes(i, AccountPlace(login.user, mark), StepKind::kAccount, key, login.ToString());
    if (machine.place != Machine::kElsewhere)
      LogsInHere(i, key, login, machine.place == Machine::kMaybeHere);
    return machine.marks;
  }

  void AddLogins(size_t i) {
    const Access& access = *nodes[i].access;
    const Profile& profile = access.profile;
    if (const Backend& backend = profile.backend; BackendOf(profile).logs_in) {
      const Login login = {backend.user.empty() ? access.worker.name : backend.user, backend.host,
                           backend.port};
      const Strings& marks = LogsIn(i, "backend", login, backend.known_hosts);
      for (const std::string& mark : marks) {
        Leads(AccountPlace(login.user, mark), i);
        Leads(AccountPlace("", mark), i);
      }
      if (review_.offline() &&
          first_machines_.try_emplace(login.user, marks[0]).first->second != marks[0]) {
        review_.Skip("whether two names of ssh hosts are one machine: offline");
      }
    }
    if (!BackendOf(profile).remote && profile.network.mode == Network::Mode::kNone) return;
    for (const Login& login : AgentLogins(profile))
      LogsIn(i, "ssh_agent.hosts", login, profile.ssh_agent.known_hosts);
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
      bool has_readers = false;
      for (const size_t i : group.users) {
        const Workspace& workspace = all[i].profile->workspace;
        for (const std::string& root : workspace.roots) {
          Uses(i, StepKind::kWorkspace, root, number);
          // One that writes there has a route already, or is refused.
          if (workspace.writable) continue;
          Connects(i, "workspace.roots", root, number);
          has_readers = true;
        }
      }
      for (const size_t i : group.writers) {
        if (Runs(i)) Writes(i, StepKind::kWorkspace, number, kBecause[static_cast<int>(group.why)]);
        if (has_readers) Listens(i, number);
      }
    }
    AddOtherCallers(number);
  }

  // A broker knows only what one caller's profiles wrote, so nothing but the files' permissions
  // keeps two callers out of one project. Any two callers' numbers differ in some bit, and a group
  // for each bit spares listing the pairs.
  void AddOtherCallers(size_t group) {
    struct Part {
      size_t profile;
      size_t caller;
      const char* key;
      const std::string* path;
      bool is_root;
    };
    std::map<uid_t, size_t> callers;
    std::vector<Part> parts;
    for (size_t i = 0; i < nodes.size() && !copies_.empty(); ++i) {
      const Access& access = *nodes[i].access;
      const auto add = [&](const char* key, const std::string& path, bool is_root) {
        if (IsNobodys(access) || !Runs(i) || FromCallersHome(access, path) != path) return;
        const size_t caller = callers.try_emplace(access.caller.uid, callers.size()).first->second;
        parts.push_back({i, caller, key, &path, is_root});
      };
      for (const std::string& root : access.profile.workspace.roots)
        add("workspace.roots", root, true);
      for (const Grant& grant : access.profile.filesystem.write)
        add("filesystem.write", grant.from, false);
    }
    for (size_t bit = 1; bit < callers.size(); bit <<= 1U, group += 2) {
      for (const Part& part : parts) {
        const size_t side = (part.caller & bit) == 0 ? 1 : 2;
        if (part.is_root) Uses(part.profile, StepKind::kWorkspace, *part.path, group + side);
        if (part.is_root && !nodes[part.profile].access->profile.workspace.writable) continue;
        for (const Direction way : {kBelow, kAbove}) {
          const Key other = {StepKind::kWorkspace, way, Real(*part.path), group + 3 - side};
          Goes(part.profile, PlaceFor(other).first, StepKind::kWorkspace, part.key, *part.path,
               /*possibly=*/true);
        }
      }
    }
  }

  void Add(size_t i) {
    const Profile& profile = nodes[i].access->profile;
    if (!Runs(i)) return;
    for (const std::string& pattern : profile.may_spawn)
      Goes(i, PatternPlace(StepKind::kSpawn, pattern), StepKind::kSpawn, "may_spawn", pattern);
    AddLogins(i);
    AddPorts(i);
    const Filesystem& files = profile.filesystem;
    for (const std::string& path : profile.env.path) Uses(i, StepKind::kPath, path);
    for (const auto* grants : {&files.read, &files.write, &files.home_files}) {
      for (const Grant& grant : *grants) Uses(i, StepKind::kGrant, grant.from);
    }
    Writes(i, StepKind::kPath);
    Writes(i, StepKind::kGrant);
    Listens(i, 0);
    for (const Grant& grant : files.read) Connects(i, "filesystem.read", grant.from, 0);
    for (const std::string& path : profile.env.path) Connects(i, "env.path", path, 0);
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

  const Review& review_;
  const Host& host_;
  Machines machines_;
  std::set<int> local_ports_;                          // Of all profiles.
  std::map<std::string, std::string> first_machines_;  // By the backend's user.
  std::map<std::string, size_t> backwards_;
  std::map<std::string, size_t> copies_;  // Those for each caller, by the profile's own name first.
  std::map<Key, size_t> keys_;
  std::map<std::string, std::string> real_;
};

std::string Step::ToString() const {
  const std::string other = Quoted(to) + (across ? " of another caller" : "");
  const std::string approval = approvers.empty() ? "" : ", " + OnlyWithApproval(approvers);
  switch (kind) {
    case StepKind::kSpawn:
      return absl::StrCat(Quoted(from), " may spawn ", other,
                          controls ? "" : " for its listed commands", approval);
    case StepKind::kPath:
      return absl::StrCat(Quoted(from), " writes ", detail, ", which overlaps the PATH of ", other);
    case StepKind::kGrant:
      return absl::StrCat(Quoted(from), " writes ", detail, ", which overlaps a grant of ", other);
    case StepKind::kWorkspace:
      return absl::StrCat(Quoted(from), " writes ", detail, ", where ", other, " may work",
                          *because == 0 ? "" : absl::StrCat(", as ", because, " allows"));
    case StepKind::kSocket:
      return absl::StrCat(Quoted(from), " reaches ", detail, ", where ", other, " may listen");
    case StepKind::kCaller:
      return absl::StrCat(Quoted(from), " logs in to this machine as ", detail, ", who may use ",
                          other, approval);
    case StepKind::kOwner:
      return absl::StrCat(Quoted(from), " logs in to this machine as ", detail,
                          ", who can read the sources of ", to.empty() ? "every profile" : other);
    case StepKind::kAccount:
      break;
  }
  return absl::StrCat(Quoted(from), " shares the account ", detail, " with ", other);
}

Reach::Reach(const Review& review, bool guards_projects)
    : graph_(std::make_shared<Graph>(review, guards_projects)), guards_projects_(guards_projects) {}

const std::vector<Holding>& Reach::HoldingsOf(const std::string& profile) const {
  return graph_->nodes[graph_->index.at(profile)].holdings;
}

Strings Reach::Matching(const std::string& pattern) const {
  Strings names;
  for (const size_t i : graph_->Matching(pattern)) names.push_back(graph_->nodes[i].name());
  return names;
}

const std::vector<Step>& Reach::OwnerLogins() const { return graph_->owner_logins; }

const std::vector<std::pair<Login, Step>>& Reach::LocalLogins() const {
  return graph_->local_logins;
}

bool Reach::any_asks() const { return graph_->any_asks; }

std::optional<Step> Reach::WriterOf(const std::string& profile) const {
  const Graph& graph = *graph_;
  const size_t to = graph.index.at(profile);
  for (std::vector<size_t> places = graph.nodes[to].places; !places.empty();) {
    const Graph::Place& place = graph.places[places.back()];
    places.pop_back();
    if (place.kind != StepKind::kWorkspace) continue;
    for (const auto& [from, index] : place.ways) {
      const Graph::Way& way = graph.nodes[from].ways[index];
      // All ways to one place have one reason.
      if (way.step.because != absl::string_view("may_spawn")) break;
      if (FirstLacked(graph.nodes[from].AsSharer(), graph.nodes[to].AsSharer()) != nullptr)
        return graph.StepTo(way, to);
    }
    absl::c_copy(place.leads_here, std::back_inserter(places));
  }
  return std::nullopt;
}

std::map<std::string, Step> Reach::RoutesTo(const Strings& targets, bool controlling, bool possibly,
                                            bool approved) const {
  const Graph& graph = *graph_;
  std::vector<bool> reached(graph.nodes.size());
  std::vector<bool> visited(graph.places.size());
  // A profile that asks runs only once someone approves, so any other route is a better example.
  std::deque<size_t> ready, asking;
  const auto enqueue = [&](size_t node) {
    reached[node] = true;
    (!approved && graph.nodes[node].access->profile.ask ? asking : ready).push_back(node);
  };
  for (const std::string& name : targets) enqueue(graph.index.at(name));
  std::map<std::string, Step> routes;
  while (!ready.empty() || !asking.empty()) {
    std::deque<size_t>& queue = ready.empty() ? asking : ready;
    const size_t to = queue.front();
    queue.pop_front();
    const bool sockets = possibly && !routes.contains(graph.nodes[to].name());
    std::vector<size_t> places = graph.nodes[to].places;
    // They are taken from the back, and may_spawn is the most direct.
    absl::c_stable_partition(places,
                             [&](size_t at) { return graph.places[at].kind != StepKind::kSpawn; });
    while (!places.empty()) {
      const size_t at = places.back();
      places.pop_back();
      const Graph::Place& place = graph.places[at];
      const auto step = [&](const std::pair<size_t, size_t>& way) {
        return graph.StepTo(graph.nodes[way.first].ways[way.second], to);
      };
      if (place.kind == StepKind::kSocket && !sockets) continue;
      const bool starts = place.kind == StepKind::kSpawn || place.kind == StepKind::kCaller;
      if (starts && !approved && graph.nodes[to].access->profile.ask) continue;
      // All ways to one place are of one kind.
      if (visited[at] || (controlling && !place.ways.empty() && !step(place.ways[0]).controls))
        continue;
      visited[at] = true;
      places.insert(places.end(), place.leads_here.begin(), place.leads_here.end());
      for (const auto& way : place.ways) {
        if (reached[way.first] || (!possibly && step(way).possibly)) continue;
        enqueue(way.first);
        routes.emplace(graph.nodes[way.first].name(), step(way));
      }
    }
  }
  return routes;
}

std::vector<Reach::Exposure> Reach::Exposures(const std::set<std::string>& idle,
                                              absl::FunctionRef<bool(const Step&)> counts) const {
  const Graph& graph = *graph_;
  // Profiles with the same credentials make no better examples than one of them, and those that run
  // anything, or have the most, make the best.
  std::vector<size_t> order;
  std::vector<std::string> looks(graph.nodes.size());
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const Holding& one : graph.nodes[i].holdings) {
      absl::StrAppend(&looks[i], one.has_value(), absl::StrJoin(one.identity, "\t"), "\n");
    }
    if (!looks[i].empty() && !idle.contains(graph.nodes[i].name())) order.push_back(i);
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
      if (way.step.possibly) continue;
      for (const size_t other : examples[way.place]) {
        const Holding* lacked = FirstLacked(node.AsSharer(), graph.nodes[other].AsSharer());
        if (lacked == nullptr) continue;
        const Exposure exposure = {graph.StepTo(way, other), lacked};
        if (!counts(exposure.step)) continue;
        Exposure& kept = best.try_emplace({way.step.key, way.step.kind}, exposure).first->second;
        if (!kept.step.controls && exposure.step.controls) kept = exposure;
      }
    }
    for (auto& [key, exposure] : best) found.push_back(std::move(exposure));
  }
  return found;
}

}  // namespace spawnd::policy
