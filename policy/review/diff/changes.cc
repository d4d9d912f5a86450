#include "policy/review/diff/changes.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_replace.h"
#include "policy/model/parse/lineage.h"
#include "policy/review/diff/changes_parts.h"

namespace spawnd::policy {
namespace {

using Direction = Change::Direction;

bool Widens(const Change& change) { return change.direction == Direction::kWidens; }

// `profile` for a caller whose home could be anywhere.
absl::StatusOr<Access> ForAnyHome(const Profile& profile, const Access& access) {
  Account requester = access.requester;
  requester.home = "~";
  return AccessTo(profile, access.caller, std::move(requester));
}

Changes CompareProfile(const Review& old, const Review& now, const std::string& name, bool nested) {
  const Profile& was = old.policy().profiles.at(name);
  const Profile& is = now.policy().profiles.at(name);
  if (was == is) return {};
  const Access& access = now.profiles().at(name);
  Changes changes = CompareKeys(old.profiles().at(name), access, now, nested);
  if (!now.config().system || absl::c_any_of(changes, Widens)) return changes;
  // To a system broker, "~" is this caller's home for this caller only.
  const absl::StatusOr<Access> before = ForAnyHome(was, access);
  const absl::StatusOr<Access> after = ForAnyHome(is, access);
  if (!before.ok() || !after.ok()) return {{.profile = name, .message = "cannot be compared"}};
  for (Change& change : CompareKeys(*before, *after, now, nested)) {
    if (Widens(change)) changes.push_back(std::move(change));
  }
  return changes;
}

// With all that it has beyond a profile that sets nothing.
Changes DescribeNew(const Review& now, const Access& access) {
  const Profile& profile = access.profile;
  Access blank = access;
  blank.profile = {.name = profile.name, .commands = std::vector<Strings>()};
  Changes changes = CompareKeys(blank, access, now, /*nested=*/false);
  std::erase_if(changes, std::not_fn(Widens));
  changes.insert(changes.begin(), {.profile = profile.name, .message = "is new"});
  return changes;
}

// A profile that runs nothing, such as a base for others, gives no access.
void Disarm(Changes& changes, const char* why) {
  for (Change& change : changes) {
    if (change.direction == Direction::kNeutral || change.key.starts_with("accept.")) continue;
    change.direction = Direction::kNeutral;
    change.gist = change.message;
    change.message += why;
  }
}

void Locate(const Review& old, const Review& now, Change& change) {
  const auto was = old.policy().profiles.find(change.profile);
  const auto is = now.policy().profiles.find(change.profile);
  change.in_old = is == now.policy().profiles.end() ||
                  (!is->second.origins.Find(change.key) && was != old.policy().profiles.end() &&
                   was->second.origins.Find(change.key));
  change.place =
      change.in_old ? old.PlaceOf(was->second, change.key) : now.PlaceOf(is->second, change.key);
}

void FindBases(const Review& old, const Review& now, Changes& changes) {
  std::set<std::tuple<std::string, std::string, std::string>> all;
  for (Change& change : changes) {
    if (change.gist.empty()) change.gist = change.message;
    absl::StrReplaceAll({{" at /home/" + change.profile + "/", " at ~/"}}, &change.gist);
    all.emplace(change.profile, change.key, change.gist);
  }
  for (Change& change : changes) {
    const auto found = now.policy().profiles.find(change.profile);
    if (change.key.empty() || found == now.policy().profiles.end()) continue;
    const auto& before = old.policy().profiles;
    for (const std::string& base : AncestorsOf(found->second)) {
      // A base may hold a key that only its heirs put to use.
      const bool edited = base == change.place.profile && before.contains(change.profile) &&
                          before.contains(base) &&
                          before.at(base) != now.policy().profiles.at(base);
      if (!edited && !all.contains({base, change.key, change.gist})) continue;
      change.base = base;
      break;
    }
  }
}

}  // namespace

std::vector<Change> ChangesBetween(const Review& old, const Review& now) {
  // This stops compiling when Policy gains a field. The hash is of the text alone.
  [[maybe_unused]] const auto& [callers, profiles, files, hash, include_patterns, departures] =
      now.policy();
  Changes all;
  const Usable usable = CompareCallers(old, now, all);
  for (const auto& [name, access] : now.profiles()) {
    const bool is_new = !old.profiles().contains(name);
    Changes changes = is_new ? DescribeNew(now, access)
                             : CompareProfile(old, now, name, usable.nested.contains(name));
    if (!usable.all.contains(name)) {
      Disarm(changes, " (nobody may use it)");
    } else if (is_new && access.profile.commands && access.profile.commands->empty()) {
      Disarm(changes, " (it may run no command)");
    }
    absl::c_move(changes, std::back_inserter(all));
  }
  for (const auto& [name, access] : old.profiles()) {
    if (!now.profiles().contains(name)) {
      all.push_back({.direction = Direction::kNarrows, .profile = name, .message = "is gone"});
    }
  }
  CompareContents(old, now, usable, all);
  CompareRefusals(old, now, usable, all);
  for (Change& change : all) {
    if (!change.profile.empty()) Locate(old, now, change);
  }
  FindBases(old, now, all);
  absl::c_stable_sort(all, [](const Change& a, const Change& b) {
    return std::tie(a.direction, a.profile, a.caller) < std::tie(b.direction, b.profile, b.caller);
  });
  if (now.offline())
    now.Skip("links, git work trees and files that are not beside the policy: offline");
  return all;
}

}  // namespace spawnd::policy
