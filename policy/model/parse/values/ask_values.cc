// Readers for the keys that ask for approval, and the checks that each entry really is asked.

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/text.h"
#include "policy/model/keys/widens_use.h"
#include "policy/model/parse/values/values.h"
#include "policy/model/routes.h"
#include "policy/requests/scope.h"

namespace spawnd::policy {
namespace {

// Each is compared with every entry that allows.
constexpr size_t kMaxAskedRequests = 256;

template <typename Id>
std::vector<Approver> ReadApprovers(const Value& list, Names& names,
                                    std::optional<Id> (Names::*read)(const Value&)) {
  std::vector<Approver> approvers;
  for (const Value& item : list.Items()) {
    const std::optional<Id> id = (names.*read)(item);
    if (!id) continue;
    approvers.push_back({item.IsString() ? item.String().value_or("") : absl::StrCat(*id), *id});
  }
  return approvers;
}

// Whether some word matches both.
bool GlobsMeet(absl::string_view a, absl::string_view b) {
  if (a.find('*') == a.npos) return GlobMatches(b, a);
  if (b.find('*') == b.npos) return GlobMatches(a, b);
  const size_t head = std::min(a.find('*'), b.find('*'));
  const size_t tail = std::min(a.size() - a.rfind('*'), b.size() - b.rfind('*')) - 1;
  return a.substr(0, head) == b.substr(0, head) &&
         a.substr(a.size() - tail) == b.substr(b.size() - tail);
}

// The same for two patterns of PathMatches().
bool PathsMeet(absl::string_view a, absl::string_view b) {
  const std::vector<absl::string_view> left = absl::StrSplit(a, '/');
  const std::vector<absl::string_view> right = absl::StrSplit(b, '/');
  // Whether the steps of `left` so far, and that many of `right`, can stand for one path.
  std::vector<bool> meet(right.size() + 1);
  meet[0] = true;
  for (size_t i = 0;; ++i) {
    const bool spans = i < left.size() && left[i] == "**";
    std::vector<bool> next(meet.size());
    for (size_t j = 0; j < meet.size(); ++j) {
      if (!meet[j]) continue;
      const bool more = j < right.size();
      if (spans || (more && right[j] == "**")) {
        next[j] = true;
        if (more) meet[j + 1] = true;
      } else if (more && i < left.size() && GlobsMeet(left[i], right[j])) {
        next[j + 1] = true;
      }
    }
    if (i == left.size()) return meet.back();
    meet = std::move(next);
  }
}

// Each is HOST[:PORT]/PATH.
bool PlacesMeet(const std::string& a, const std::string& b) {
  if (!PathsMeet(a.substr(a.find('/')), b.substr(b.find('/')))) return false;
  const HostRule left = ParseHostRule(a.substr(0, a.find('/'))).value_or(HostRule());
  const HostRule right = ParseHostRule(b.substr(0, b.find('/'))).value_or(HostRule());
  return (NamesHosts(left, right) || NamesHosts(right, left)) &&
         (left.port == 0 || right.port == 0 || left.port == right.port);
}

// Each is METHOD HOST[:PORT]/PATH.
bool RulesMeet(const std::string& a, const std::string& b) {
  const std::string left = widens::MethodOf(a);
  const std::string right = widens::MethodOf(b);
  return (widens::CoversRule(left + " h/", right + " h/") ||
          widens::CoversRule(right + " h/", left + " h/")) &&
         PlacesMeet(a.substr(left.size() + 1), b.substr(right.size() + 1));
}

// `whole`: all that the entry covers.
std::string LetsThrough(absl::string_view key, const std::string& allowed,
                        absl::string_view ask_key, const std::string& asked, bool whole) {
  return absl::StrCat(key, " has ", allowed, ", which lets ", whole ? "all" : "part", " of ", asked,
                      " in ", ask_key, " through unasked; narrow the first to what needs no ",
                      "approval, or remove one of them");
}

std::string WhyNotAsked(const Profile& profile, const HostRule& asked) {
  const Network& network = profile.network;
  const std::string entry = Quoted(asked.ToString());
  std::string never;
  bool ever = false;
  for (const int port : asked.port == 0 ? std::vector{80, 443} : std::vector{asked.port}) {
    const HostRule there = {asked.host, asked.wildcard, port, asked.prefix_bits};
    const auto denier = absl::c_find_if(network.deny, [&](const HostRule& rule) {
      return (IsAnyName(rule) || NamesHosts(rule, there)) && (rule.port == 0 || rule.port == port);
    });
    const auto opener = absl::c_find_if(network.allow, [&](const HostRule& rule) {
      // Anyone can make a name for a public address.
      const bool named = IsAnyName(rule) && IsAddress(asked.host) && IsPublicAddress(asked.host);
      return Opens({rule}, named ? HostRule{"any.example", false, port} : there);
    });
    const bool one_host = !asked.wildcard && asked.prefix_bits < 0;
    if (denier != network.deny.end()) {
      never = absl::StrCat("network.deny has ", Quoted(denier->ToString()), ", so ", entry,
                           " in network.ask is never asked; remove one of them");
    } else if (opener != network.allow.end()) {
      const bool whole = asked.port != 0 || opener->port == 0 || !never.empty();
      never = LetsThrough("network.allow", Quoted(opener->ToString()), "network.ask", entry, whole);
      // One port of the same hosts is a narrower entry.
      if (!NamesHosts(asked, *opener)) return never;
    } else if (const char* key = one_host ? KeyThatOpens(profile, asked.host, port) : nullptr) {
      never = LetsThrough(key, "that host", "network.ask", entry, /*whole=*/true);
    } else {
      ever = true;
    }
  }
  return ever ? "" : never;
}

std::string WhyNotAsked(const SecretSource& secret, const std::string& asked) {
  for (const std::string& rule : secret.requests.value_or(Strings())) {
    if (!RulesMeet(rule, asked)) continue;
    const bool whole = widens::CoversRule(rule, asked);
    if (whole || !widens::CoversRule(asked, rule))
      return LetsThrough("requests", Quoted(rule), "ask", Quoted(asked), whole);
  }
  for (const auto& [place, refs] : secret.push.value_or(RefsByRepository())) {
    for (const char* suffix : {"", place.ends_with('*') ? "" : ".git"}) {
      const std::string rule = absl::StrCat("POST ", place, suffix, "/git-receive-pack");
      if (RulesMeet(rule, asked) && !widens::CoversRule(asked, rule))
        return LetsThrough("git.push", Quoted(place), "ask", Quoted(asked), /*whole=*/false);
    }
  }
  return "";
}

std::string WhyNotAsked(const RefsByRepository& allowed, const std::string& place,
                        const std::string& ref) {
  const auto entry = [](const std::string& repository, const std::string& pattern) {
    return absl::StrCat(Quoted(pattern), " of ", Quoted(repository));
  };
  for (const auto& [repository, patterns] : allowed) {
    if (!PlacesMeet(repository, place)) continue;
    for (const std::string& pattern : patterns) {
      if (!PathsMeet(requests::FullRef(pattern), requests::FullRef(ref))) continue;
      const bool whole = widens::CoversRef({{repository, {pattern}}}, place, ref);
      if (whole || !widens::CoversRef({{place, {ref}}}, repository, pattern))
        return LetsThrough("git.push", entry(repository, pattern), "git.ask", entry(place, ref),
                           whole);
    }
  }
  return "";
}

}  // namespace

Strings AskedRequests(const Value& list) {
  Strings rules = RequestRules(list);
  if (rules.size() > kMaxAskedRequests) {
    list.Fail("past the limit of 256 entries; use wider patterns");
    return {};
  }
  for (const std::string& rule : rules) {
    if (!rule.starts_with(requests::kGraphqlQuery)) continue;
    list.Fail(R"(GRAPHQL-QUERY would ask for queries and not for mutations; write "POST")");
  }
  return rules;
}

std::vector<Approver> ApprovingUsers(const Value& list, const Reading& reading) {
  return ReadApprovers(list, reading.names, &Names::UserId);
}

std::vector<Approver> ApprovingGroups(const Value& list, const Reading& reading) {
  return ReadApprovers(list, reading.names, &Names::GroupId);
}

Strings UnaskedHosts(const Profile& profile) {
  Strings faults;
  for (const HostRule& asked : profile.network.ask) faults.push_back(WhyNotAsked(profile, asked));
  std::erase(faults, "");
  return faults;
}

Strings UnaskedUses(const SecretSource& secret) {
  Strings faults;
  for (const std::string& asked : secret.ask) faults.push_back(WhyNotAsked(secret, asked));
  for (const auto& [place, refs] : secret.ask_push) {
    for (const std::string& ref : refs) {
      if (secret.push) faults.push_back(WhyNotAsked(*secret.push, place, ref));
    }
  }
  std::erase(faults, "");
  return faults;
}

}  // namespace spawnd::policy
