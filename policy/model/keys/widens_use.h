#pragma once

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "base/text.h"
#include "policy/model/keys/comparison.h"

// The comparators of the keys that say what a placeholder may be used for. See widens.h.
namespace spawnd::policy::widens {

inline const SecretSource& Had(const Comparison& c) { return c.a.secrets.at(c.slot.secret); }
inline const SecretSource& Has(const Comparison& c) { return c.b.secrets.at(c.slot.secret); }
inline std::string Named(const Comparison& c) { return Has(c).Label(c.slot.secret); }

// Each is HOST[:PORT]/PATH, and one with no port has any.
inline bool CoversPlace(const std::string& wide, const std::string& narrow) {
  const size_t slash = wide.find('/');
  if (narrow.ends_with('/') != wide.ends_with('/') && !wide.ends_with("/**")) return false;
  // An escape may be a "/", which no "*" covers.
  if (narrow.find_first_of("%;") != narrow.npos &&
      wide.find('*', slash) < wide.size() - (wide.ends_with("/**") ? 2 : 0))
    return wide == narrow;
  return PathMatches(wide, narrow) ||
         PathMatches(wide.substr(0, slash) + ":*" + wide.substr(slash), narrow);
}

inline void Requests(Comparison& c, const std::optional<Strings>& had,
                     const std::optional<Strings>& has) {
  if (Had(c).HasRules() && !Has(c).HasRules()) return c.May("use ", Named(c), " for any request");
  // Only a rule that spells out such a host lets a lease be traded for other keys.
  const auto mints = [&c](const std::string& rule) {
    return Has(c).kind == SecretSource::Kind::kAws &&
           (absl::StrContains(rule, " sts") || absl::StrContains(rule, " iam"));
  };
  using Parts = std::pair<std::string, std::string>;
  for (const std::string& rule : has.value_or(Strings())) {
    if (!Had(c).HasRules() && !mints(rule)) continue;
    const Parts is = absl::StrSplit(rule, ' ');
    const auto covers = [&](const std::string& old) {
      const Parts was = absl::StrSplit(old, ' ');
      return (was.first == is.first || was.first == "*" ||
              (was.first == "GET" && is.first == "HEAD") ||
              (was.first == "POST" && is.first == "GRAPHQL-QUERY")) &&
             CoversPlace(was.second, is.second) && (mints(old) || !mints(rule));
    };
    if (!had || absl::c_none_of(*had, covers)) c.May("use ", Named(c), " for ", rule);
  }
  if (has && !has->empty() && Had(c).HasGitRules() && !Has(c).HasGitRules())
    c.Lifts("holds git's use of ", Named(c), " to rules of its own");
}

inline void Fetches(Comparison& c, const std::optional<Strings>& had,
                    const std::optional<Strings>& has) {
  for (const std::string& place : has.value_or(Strings())) {
    const auto covers = [&place](const std::string& old) { return CoversPlace(old, place); };
    if (Had(c).HasRules() && (!had || absl::c_none_of(*had, covers)))
      c.May("use ", Named(c), " to fetch ", place);
  }
}

inline void Pushes(Comparison& c, const std::optional<RefsByRepository>& had,
                   const std::optional<RefsByRepository>& has) {
  if (!Had(c).HasRules() || !has) return;
  const auto full = [](const std::string& ref) {
    return ref.starts_with("refs/") ? ref : "refs/heads/" + ref;
  };
  for (const auto& [place, refs] : *has) {
    Strings allowed;
    for (const auto& [old, patterns] : had.value_or(RefsByRepository())) {
      if (CoversPlace(old, place)) absl::c_transform(patterns, std::back_inserter(allowed), full);
    }
    for (const std::string& ref : refs) {
      const auto covers = [&](const std::string& old) { return PathMatches(old, full(ref)); };
      if (absl::c_none_of(allowed, covers))
        c.May("use ", Named(c), " to push ", ref, " to ", place);
    }
  }
}

inline void Exclusive(Comparison& c, std::optional<bool>, std::optional<bool>) {
  if (Had(c).IsExclusive() && !Has(c).IsExclusive())
    c.Lifts("refuses other credentials at the hosts of ", Named(c));
}

inline void SwapPlaces(Comparison& c, const Strings& had, const Strings& has) {
  for (const std::string& place : has) {
    if (!Had(c).hosts.empty() && !absl::c_linear_search(had, place))
      c.May("send ", Named(c), " in ", place);
  }
}

}  // namespace spawnd::policy::widens
