// Who gains or loses which profile.

#include <map>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/text.h"
#include "policy/plan/state/sharing.h"
#include "policy/review/diff/changes_parts.h"
#include "policy/review/diff/subsumes.h"
#include "policy/review/holdings.h"

namespace spawnd::policy {
namespace {

using Direction = Change::Direction;

// Naming them all, for each profile that may spawn them, would take quadratic time.
constexpr size_t kMaxNamed = 8;

std::string Backwards(const std::string& text) { return {text.rbegin(), text.rend()}; }

// Finds the names that a pattern matches from its start or its end, without trying all.
class NameIndex {
 public:
  void Add(const std::string& name) { forwards_[name] = backwards_[Backwards(name)] = name; }

  const Strings& Matching(const std::string& pattern) {
    const auto [entry, is_new] = matches_.try_emplace(pattern);
    if (!is_new) return entry->second;
    const std::string start = pattern.substr(0, pattern.find('*'));
    const std::string end = Backwards(pattern.substr(pattern.rfind('*') + 1));
    const auto& names = start.size() >= end.size() ? forwards_ : backwards_;
    const std::string& prefix = start.size() >= end.size() ? start : end;
    for (auto it = names.lower_bound(prefix); it != names.end() && it->first.starts_with(prefix);
         ++it) {
      if (GlobMatches(pattern, it->second)) entry->second.push_back(it->second);
      if (start == pattern) break;
    }
    return entry->second;
  }

 private:
  std::map<std::string, std::string> forwards_;
  std::map<std::string, std::string> backwards_;
  std::map<std::string, Strings> matches_;
};

// A list of patterns that may name thousands of profiles one by one.
class Patterns {
 public:
  void Add(const Strings& patterns) {
    for (const std::string& pattern : patterns) {
      if (all_.insert(pattern).second && absl::StrContains(pattern, '*')) globs_.push_back(pattern);
    }
  }
  bool Covers(const std::string& pattern) const {
    return all_.contains(pattern) || CoversGlob(globs_, pattern);
  }

 private:
  std::set<std::string> all_;
  Strings globs_;
};

// A user or a group.
struct Party {
  bool group = false;
  uint32_t id = 0;
  bool operator<(const Party& other) const {
    return std::tie(group, id) < std::tie(other.group, other.id);
  }
};

// What the rules that name one party give it.
struct Standing {
  std::string label;
  std::vector<const CallerRule*> rules;
  std::optional<size_t> concurrent;
  int limit_line = 0;
};

// One of the two policies.
struct Side {
  Side(const Review& own, const Review& other) : review(own) {
    for (const auto& [name, profile] : own.policy().profiles) {
      all.Add(name);
      if (profile.commands && profile.commands->empty()) continue;
      running.Add(name);
      if (!other.policy().profiles.contains(name)) only_here.Add(name);
    }
    const std::optional<std::vector<CallerRule>>& callers = own.policy().callers;
    const Account& owner = own.config().owner;
    implied = {.users = {owner.uid}, .profiles = {"*"}, .user_names = {owner.name}};
    if (callers) {
      for (const CallerRule& rule : *callers) Add(rule);
    } else if (!own.config().system) {
      Add(implied);
    }
  }

  void Add(const CallerRule& rule) {
    // This stops compiling when CallerRule gains a field.
    const auto& [users, groups, profiles, concurrent, user_names, group_names, line] = rule;
    for (size_t i = 0; i < users.size() + groups.size(); ++i) {
      const bool group = i >= users.size();
      const size_t at = group ? i - users.size() : i;
      Standing& standing = parties[{group, group ? groups[at] : users[at]}];
      standing.label = group ? "group " + group_names[at] : "user " + user_names[at];
      standing.rules.push_back(&rule);
      if (standing.limit_line == 0 || concurrent > standing.concurrent) standing.limit_line = line;
      standing.concurrent = std::max(standing.concurrent, concurrent);
    }
  }

  // Only for the caller under review is it known which groups it is in.
  std::vector<const CallerRule*> RulesFor(Party party) const {
    std::vector<Party> all_of_it = {party};
    if (const Caller& caller = review.caller(); !party.group && party.id == caller.uid) {
      all_of_it.push_back({true, caller.gid});
      for (const gid_t group : caller.groups) all_of_it.push_back({true, group});
    }
    std::vector<const CallerRule*> rules;
    for (const Party& each : all_of_it) {
      const auto found = parties.find(each);
      if (found != parties.end()) absl::c_copy(found->second.rules, std::back_inserter(rules));
    }
    return rules;
  }

  const Review& review;
  NameIndex all;
  NameIndex running;    // Those that allow some command.
  NameIndex only_here;  // Those of them that the other policy lacks.
  CallerRule implied;
  std::map<Party, Standing> parties;
};

// Who has the profiles under only one policy.
enum class Gainer { kLoser, kReader, kWriter };  // The last writes its workspace.

// The credentials of `names` and of those that they may spawn, for a person. "" if there are none.
std::string Brought(const std::set<std::string>& names, bool writes, bool more, Side& side) {
  constexpr size_t kMaxFollowed = 64;
  struct Link {
    std::string name;
    bool steered;  // By the one that gains it, as far as its parent.
    bool written;
    bool asked;  // Approval was needed on the way.
  };
  std::vector<Link> queue;
  queue.reserve(kMaxFollowed);
  std::set<std::tuple<std::string, bool, bool, bool>> seen;
  const auto follow = [&](const Link& link) {
    if (seen.emplace(link.name, link.steered, link.written, link.asked).second)
      queue.push_back(link);
  };
  for (const std::string& name : names) follow({name, true, writes, false});
  // For each credential, whether its value is had, and whether that needs no approval.
  std::map<std::string, std::pair<bool, bool>> best;
  for (size_t next = 0; next < queue.size();) {
    const Link link = std::move(queue[next++]);
    const Access& access = side.review.profiles().at(link.name);
    const bool steered =
        link.steered && (RunsAnything(access.profile) ||
                         (link.written && !CallersFiles(side.review, access).empty()));
    const bool asked = link.asked || access.profile.ask;
    for (const Holding& one : HoldingsOf(side.review, access)) {
      std::pair<bool, bool>& known = best[one.ToString()];
      known = std::max(known, std::pair(steered && one.has_value(), !asked));
    }
    for (const std::string& pattern : access.profile.may_spawn) {
      for (const std::string& child : side.running.Matching(pattern)) {
        more |= queue.size() == kMaxFollowed;
        if (queue.size() == kMaxFollowed) break;
        follow({child, steered, WritesProjects(access.profile), asked});
      }
    }
  }
  Strings parts;
  for (const bool value : {true, false}) {
    for (const auto& [name, how] : best) {
      if (how.first != value) continue;
      parts.push_back(absl::StrCat(value ? "the value of " : "the use of ", name,
                                   how.second ? "" : " with approval"));
    }
  }
  more |= parts.size() > kMaxNamed;
  parts.resize(std::min(parts.size(), kMaxNamed));
  if (parts.empty()) return more ? ", which may bring credentials" : "";
  return absl::StrCat(", which brings ", absl::StrJoin(parts, ", "),
                      more ? " and possibly more" : "");
}

// The profiles that `patterns` give on `side` and `had` did not on the other, for a person.
std::string Gained(const Patterns& had, const Strings& patterns, Side& side, const Side& other,
                   Gainer gainer) {
  std::set<std::string> names;
  const auto text = [&](bool more) {
    const auto quote = [](std::string* out, const std::string& name) { *out += Quoted(name); };
    return absl::StrCat(
        absl::StrJoin(names, ", ", quote), more ? " and more" : "",
        gainer == Gainer::kLoser ? "" : Brought(names, gainer == Gainer::kWriter, more, side));
  };
  for (const std::string& pattern : patterns) {
    NameIndex& index = had.Covers(pattern) ? side.only_here : side.running;
    for (const std::string& name : index.Matching(pattern)) {
      if (had.Covers(name) && other.review.policy().profiles.contains(name)) continue;
      if (names.size() == kMaxNamed) return text(true);
      names.insert(name);
    }
  }
  return text(false);
}

void CompareProfiles(Side& side, const Side& other, Direction direction, Changes& changes) {
  const bool widens = direction == Direction::kWidens;
  using Rules = std::vector<const CallerRule*>;
  std::map<std::pair<Rules, Rules>, Strings> known;  // Many users may share their rules.
  for (const auto& [party, standing] : side.parties) {
    const Rules before = other.RulesFor(party);
    const auto [entry, is_new] = known.try_emplace({before, standing.rules});
    if (is_new) {
      Patterns had;
      for (const CallerRule* rule : before) had.Add(rule->profiles);
      for (const CallerRule* rule : standing.rules) {
        entry->second.push_back(
            Gained(had, rule->profiles, side, other, widens ? Gainer::kWriter : Gainer::kLoser));
      }
    }
    Change change = {.direction = direction,
                     .caller = standing.label,
                     .key = "callers.profiles",
                     .place = {.file = side.review.path(), .line = standing.rules[0]->line},
                     .in_old = !widens};
    for (size_t i = 0; i < standing.rules.size(); ++i) {
      if (entry->second[i].empty()) continue;
      change.message = (widens ? "may now use " : "may no longer use ") + entry->second[i];
      change.place.line = standing.rules[i]->line;
      changes.push_back(change);
    }
    const bool owner = !party.group && party.id == side.review.config().owner.uid;
    if (change.message.empty() && before.empty() && !owner) {
      change.message = widens ? "is now known to the broker" : "is no longer known to the broker";
      changes.push_back(std::move(change));
    }
  }
}

// A caller is one user in any groups, and has the largest limit that any of them is given. So a
// limit can also lift one that a caller has from elsewhere, or give way to the default.
void CompareLimits(const Side& old, const Side& now, Changes& changes) {
  // Among those that one caller can be as well as a user [0], or as well as a group [1].
  size_t lowest[] = {kDefaultSpawnsPerCaller, kDefaultSpawnsPerCaller};
  bool unlimited[] = {false, false};
  for (const bool group : {false, true}) {
    for (const auto& [party, was] : old.parties) {
      if (!group && !party.group) continue;
      lowest[group] = std::min(lowest[group], was.concurrent.value_or(lowest[group]));
    }
    for (const auto& [party, is] : now.parties) {
      unlimited[group] |= (group || party.group) && !is.concurrent;
    }
  }
  const auto add = [&](const Side& side, const Standing& standing, size_t from, size_t to) {
    if (from == to) return;
    changes.push_back({.direction = to > from ? Direction::kWidens : Direction::kNarrows,
                       .caller = standing.label,
                       .key = "callers.concurrent",
                       .message = absl::StrCat("may run ", to, " spawns at once, not ", from),
                       .place = {.file = side.review.path(), .line = standing.limit_line},
                       .in_old = &side == &old});
  };
  for (const auto& [party, is] : now.parties) {
    const auto was = old.parties.find(party);
    if (!is.concurrent || (was != old.parties.end() && was->second.concurrent)) continue;
    const size_t limit = *is.concurrent;
    add(now, is, limit > lowest[party.group] ? lowest[party.group] : kDefaultSpawnsPerCaller,
        limit);
  }
  for (const auto& [party, was] : old.parties) {
    const auto is = now.parties.find(party);
    if (!was.concurrent) continue;
    if (is != now.parties.end() && is->second.concurrent) {
      add(now, is->second, *was.concurrent, is->second.concurrent.value_or(0));
    } else if (is != now.parties.end() || unlimited[party.group]) {
      add(old, was, *was.concurrent, kDefaultSpawnsPerCaller);
    }
  }
}

Usable FindUsable(Side& side) {
  Usable usable;
  Strings queue;
  std::set<std::pair<std::string, bool>> followed;
  const auto follow = [&](const Strings& patterns, bool nested) {
    for (const std::string& pattern : patterns) {
      if (!followed.emplace(pattern, nested).second) continue;
      for (const std::string& name : side.all.Matching(pattern)) {
        if (nested) usable.nested.insert(name);
        if (usable.all.insert(name).second) queue.push_back(name);
      }
    }
  };
  std::set<const CallerRule*> rules;
  for (const auto& [party, standing] : side.parties) {
    rules.insert(standing.rules.begin(), standing.rules.end());
  }
  for (const CallerRule* rule : rules) follow(rule->profiles, /*nested=*/false);
  while (!queue.empty()) {
    const Profile& profile = side.review.policy().profiles.at(queue.back());
    queue.pop_back();
    follow(profile.may_spawn, /*nested=*/true);
  }
  return usable;
}

void CompareSpawns(Side& side, const Side& other, Direction direction, const Usable& usable,
                   Changes& changes) {
  const bool widens = direction == Direction::kWidens;
  std::map<std::tuple<Strings, Strings, Gainer>, std::string> known;
  for (const auto& [name, profile] : side.review.policy().profiles) {
    if (profile.may_spawn.empty() || !usable.all.contains(name)) continue;
    const auto found = other.review.policy().profiles.find(name);
    const Strings before =
        found == other.review.policy().profiles.end() ? Strings() : found->second.may_spawn;
    const Gainer gainer = !widens                   ? Gainer::kLoser
                          : WritesProjects(profile) ? Gainer::kWriter
                                                    : Gainer::kReader;
    const auto [entry, is_new] = known.try_emplace({before, profile.may_spawn, gainer});
    if (is_new) {
      Patterns had;
      had.Add(before);
      entry->second = Gained(had, profile.may_spawn, side, other, gainer);
    }
    if (entry->second.empty() && !before.empty()) continue;
    changes.push_back({.direction = direction,
                       .profile = name,
                       .key = "may_spawn",
                       .message = absl::StrCat(
                           widens ? "may now " : "may no longer ",
                           entry->second.empty() ? "reach the broker" : "spawn ", entry->second)});
  }
}

}  // namespace

Usable CompareCallers(const Review& old, const Review& now, Changes& changes) {
  Side before(old, now);
  Side after(now, old);
  Usable usable = FindUsable(after);
  CompareProfiles(after, before, Direction::kWidens, changes);
  CompareProfiles(before, after, Direction::kNarrows, changes);
  CompareLimits(before, after, changes);
  CompareSpawns(after, before, Direction::kWidens, usable, changes);
  CompareSpawns(before, after, Direction::kNarrows, usable, changes);
  return usable;
}

}  // namespace spawnd::policy
