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

inline std::string MethodOf(const std::string& rule) { return rule.substr(0, rule.find(' ')); }

// Each is METHOD HOST[:PORT]/PATH.
inline bool CoversRule(const std::string& wide, const std::string& narrow) {
  const std::string was = MethodOf(wide);
  const std::string is = MethodOf(narrow);
  return (was == is || was == "*" || (was == "GET" && is == "HEAD") ||
          (was == "POST" && is == "GRAPHQL-QUERY")) &&
         CoversPlace(wide.substr(was.size() + 1), narrow.substr(is.size() + 1));
}

inline bool AnyCoversRule(const Strings& rules, const std::string& rule) {
  return absl::c_any_of(rules, [&rule](const std::string& old) { return CoversRule(old, rule); });
}

// Whether a secret that has no rules may have asked before a request with this method.
inline bool MayHaveAsked(const SecretSource& secret, const std::string& method) {
  const auto family = [](const std::string& word) -> std::string {
    return word == "HEAD" || word == "WEBSOCKET" ? "GET" : word == "GRAPHQL-QUERY" ? "POST" : word;
  };
  return absl::c_any_of(secret.ask, [&](const std::string& rule) {
    return method == "*" || rule[0] == '*' || family(MethodOf(rule)) == family(method);
  });
}

inline void Requests(Comparison& c, const std::optional<Strings>& had,
                     const std::optional<Strings>& has) {
  if (Had(c).HasRules() && !Has(c).HasRules()) return c.May("use ", Named(c), " for any request");
  // Only a rule that spells out such a host lets a lease be traded for other keys.
  const auto mints = [&c](const std::string& rule) {
    return Has(c).kind == SecretSource::Kind::kAws &&
           (absl::StrContains(rule, " sts") || absl::StrContains(rule, " iam"));
  };
  for (const std::string& rule : has.value_or(Strings())) {
    const bool pushes = !Has(c).HasGitRules() && (rule[0] == '*' || rule.starts_with("POST "));
    const bool asked = MayHaveAsked(Had(c), MethodOf(rule)) || (pushes && !Had(c).ask_push.empty());
    if (!Had(c).HasRules() && !mints(rule) && !asked) continue;
    const auto covers = [&](const std::string& old) {
      return CoversRule(old, rule) && (mints(old) || !mints(rule));
    };
    if (!had || absl::c_none_of(*had, covers)) c.May("use ", Named(c), " for ", rule);
  }
  if (has && !has->empty() && Had(c).HasGitRules() && !Has(c).HasGitRules())
    c.Lifts("holds git's use of ", Named(c), " to rules of its own");
}

inline void AskedUses(Comparison& c, const Strings& had, const Strings& has) {
  for (const std::string& rule : Had(c).HasRules() || Has(c).HasRules() ? Strings() : had) {
    if (!AnyCoversRule(has, rule)) c.Lifts("asks before it uses ", Named(c), " for ", rule);
  }
  for (const std::string& rule : Had(c).HasRules() ? has : Strings()) {
    // Beside git's rules, `requests` gave none of git's requests, and `ask` does.
    const bool of_git = Had(c).HasGitRules() && !AnyGlobMatches({"DELETE *", "PATCH *"}, rule) &&
                        (rule.find('*', rule.find('/')) != rule.npos ||
                         AnyGlobMatches({"*/git-*", "*/info/*", "*lfs/*"}, rule));
    if (AnyCoversRule(had, rule) ||
        (!of_git && AnyCoversRule(Had(c).requests.value_or(Strings()), rule)))
      continue;
    c.May("ask to use ", Named(c), " for ", rule);
  }
}

inline void Fetches(Comparison& c, const std::optional<Strings>& had,
                    const std::optional<Strings>& has) {
  const bool asked = MayHaveAsked(Had(c), "GET") || MayHaveAsked(Had(c), "POST");
  for (const std::string& place : has.value_or(Strings())) {
    const auto covers = [&place](const std::string& old) { return CoversPlace(old, place); };
    if ((Had(c).HasRules() || asked) && (!had || absl::c_none_of(*had, covers)))
      c.May("use ", Named(c), " to fetch ", place);
  }
}

inline std::string InFull(const std::string& ref) {
  return ref.starts_with("refs/") ? ref : "refs/heads/" + ref;
}

inline bool CoversRef(const RefsByRepository& rules, const std::string& place,
                      const std::string& ref) {
  const auto covers = [&](const std::string& old) { return PathMatches(InFull(old), InFull(ref)); };
  return absl::c_any_of(rules, [&](const auto& rule) {
    return CoversPlace(rule.first, place) && absl::c_any_of(rule.second, covers);
  });
}

// Whether a pattern of `rules` starts as `ref` does, up to the first "*" of either.
inline bool MayShareRef(const RefsByRepository& rules, const std::string& ref) {
  const auto meets = [is = InFull(ref)](const std::string& old) {
    const std::string was = InFull(old);
    const size_t fixed = std::min(was.find('*'), is.find('*'));
    return absl::EqualsIgnoreCase(was.substr(0, fixed), is.substr(0, fixed));
  };
  return absl::c_any_of(rules,
                        [&](const auto& rule) { return absl::c_any_of(rule.second, meets); });
}

inline void Pushes(Comparison& c, const std::optional<RefsByRepository>& had,
                   const std::optional<RefsByRepository>& has) {
  const SecretSource& was = Had(c);
  const bool asked =
      MayHaveAsked(was, "GET") || MayHaveAsked(was, "POST") || MayHaveAsked(was, "PUT");
  for (const auto& [place, refs] : has.value_or(RefsByRepository())) {
    for (const std::string& ref : refs) {
      if (was.HasRules() ? !had || !CoversRef(*had, place, ref)
                         : asked || MayShareRef(was.ask_push, ref))
        c.May("use ", Named(c), " to push ", ref, " to ", place);
    }
  }
}

inline void AskedPushes(Comparison& c, const RefsByRepository& had, const RefsByRepository& has) {
  const bool listed = Had(c).HasRules();
  if (!listed && Has(c).HasRules()) return;
  for (const auto& [place, refs] : listed ? has : had) {
    for (const std::string& ref : refs) {
      if (!listed && !CoversRef(has, place, ref))
        c.Lifts("asks before it uses ", Named(c), " to push ", ref, " to ", place);
      if (listed && !CoversRef(had, place, ref) &&
          !(Had(c).push && CoversRef(*Had(c).push, place, ref)))
        c.May("ask to use ", Named(c), " to push ", ref, " to ", place);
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
