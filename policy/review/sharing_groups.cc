#include "policy/review/sharing_groups.h"

#include <numeric>
#include <set>

#include "absl/algorithm/container.h"

namespace spawnd::policy {
namespace {

using Members = std::vector<size_t>;
using Why = SharingGroup::Why;

// Whether `own` gives the same credential as `other`, and at least as fully.
bool IsAsGood(const Holding& own, const Holding& other, bool same_agent) {
  const bool every_key =
      own.kind == Holding::Kind::kAgentKey && own.name.empty() && own.source.empty();
  if (every_key && other.kind == own.kind) return same_agent;
  return own.identity == other.identity && (own.has_value() || !other.has_value());
}

// Equal for any two of which one IsAsGood() as the other.
Strings Family(const Holding& one) {
  return one.kind == Holding::Kind::kAgentKey ? Strings{"agent"} : one.identity;
}

// One group for each set of credentials. Its writers are among those that have its rarest.
void AddByCredentials(const std::vector<Sharer>& all, std::vector<SharingGroup>& groups) {
  std::map<Strings, std::set<size_t>> holders;
  std::map<std::set<std::pair<bool, Strings>>, Members> alike;
  for (size_t i = 0; i < all.size(); ++i) {
    std::set<std::pair<bool, Strings>> look;
    for (const Holding& one : *all[i].holdings) {
      holders[Family(one)].insert(i);
      look.emplace(one.has_value(), one.identity);
      if (one.kind == Holding::Kind::kAgentKey)
        look.emplace(false, Strings{all[i].profile->ssh_agent.socket});
    }
    alike[look].push_back(i);
  }
  for (const auto& [look, users] : alike) {
    const Sharer& user = all[users[0]];
    const std::set<size_t>* rarest = nullptr;
    for (const Holding& one : *user.holdings) {
      const std::set<size_t>& others = holders[Family(one)];
      if (rarest == nullptr || others.size() < rarest->size()) rarest = &others;
    }
    Members writers;
    if (rarest == nullptr) {
      writers.resize(all.size());
      std::iota(writers.begin(), writers.end(), 0);
    } else {
      absl::c_copy_if(*rarest, std::back_inserter(writers),
                      [&](size_t i) { return FirstLacked(all[i], user) == nullptr; });
    }
    if (writers.size() > 1) groups.push_back({Why::kNothingToLose, std::move(writers), users});
  }
}

}  // namespace

const Holding* FirstLacked(const Sharer& one, const Sharer& other) {
  const bool same_agent = one.profile->ssh_agent.socket == other.profile->ssh_agent.socket;
  for (const Holding& theirs : *other.holdings) {
    const auto as_good = [&](const Holding& own) { return IsAsGood(own, theirs, same_agent); };
    if (absl::c_none_of(*one.holdings, as_good)) return &theirs;
  }
  return nullptr;
}

std::vector<SharingGroup> SharingGroups(const std::vector<Sharer>& all,
                                        absl::FunctionRef<Members(const std::string&)> matching) {
  std::map<std::string, Members> accepting, spawning;  // By pattern.
  for (size_t i = 0; i < all.size(); ++i) {
    const Profile& profile = *all[i].profile;
    for (const std::string& pattern : profile.workspace.shared_with)
      accepting[pattern].push_back(i);
    for (const std::string& pattern : profile.may_spawn) spawning[pattern].push_back(i);
  }
  std::vector<SharingGroup> groups;
  groups.reserve(accepting.size() + (2 * spawning.size()));
  for (const auto& [pattern, users] : accepting)
    groups.push_back({Why::kSharedWith, matching(pattern), users});
  for (const auto& [pattern, parents] : spawning) {
    const Members children = matching(pattern);
    groups.push_back({Why::kMaySpawn, parents, children});
    groups.push_back({Why::kMaySpawn, children, parents});
  }
  AddByCredentials(all, groups);
  return groups;
}

}  // namespace spawnd::policy
