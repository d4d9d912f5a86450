#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "policy/model/parse/lineage.h"
#include "policy/review/checks/checks.h"
#include "policy/review/routes/each_caller.h"

namespace spawnd::policy {
namespace {

const char* IdFor(Step::Kind kind) {
  switch (kind) {
    case Step::Kind::kSpawn:
      return "spawns-any-command";
    case Step::Kind::kPath:
      return "writes-program-path";
    case Step::Kind::kGrant:
      return "writes-shared-grant";
    case Step::Kind::kWorkspace:
      return "shared-workspace";
    case Step::Kind::kCaller:
    case Step::Kind::kOwner:
      return "local-account";
    case Step::Kind::kSocket:  // Only ever possible, and so no finding.
    case Step::Kind::kAccount:
      break;
  }
  return "shared-remote-account";
}

void CheckPatterns(const Review& review, const Reach& reach, Findings& findings) {
  std::map<std::string, bool> known;
  const auto unmatched = [&](const std::string& pattern) {
    const auto [entry, is_new] = known.try_emplace(pattern);
    if (is_new) entry->second = reach.Matching(pattern).empty();
    return entry->second;
  };
  const auto message = [](const std::string& pattern, const std::string& where) {
    return absl::StrCat(Quoted(pattern), " in ", where, " matches no profile.");
  };
  for (const CallerRule& rule : review.policy().callers.value_or(std::vector<CallerRule>())) {
    for (const std::string& pattern : rule.profiles) {
      if (!unmatched(pattern)) continue;
      findings.Add("unmatched-pattern",
                   {review.path(), rule.line, 1, message(pattern, "[[callers]]")});
    }
  }
  for (const auto& [name, access] : review.profiles()) {
    for (const std::string& pattern : access.profile.may_spawn) {
      if (!unmatched(pattern)) continue;
      findings.Add("unmatched-pattern", access.profile, "may_spawn", pattern,
                   message(pattern, "the may_spawn of " + Who(access.profile)));
    }
  }
}

// A Makefile, a package.json or a tool's settings can make a fixed command do anything.
void CheckFixedCommands(const Review& review, const Reach& reach, const Roles& roles,
                        Findings& findings) {
  for (const auto& [name, access] : review.profiles()) {
    const Profile& profile = access.profile;
    if (!profile.commands || profile.commands->empty() || RunsAnything(profile)) continue;
    const std::vector<Holding>& holdings = reach.HoldingsOf(name);
    const auto held = absl::c_find_if(holdings, std::mem_fn(&Holding::has_value));
    const std::string files = CallersFiles(review, access);
    if (held == holdings.end() || files.empty()) continue;
    const bool granted = roles.granted.contains(name);
    const std::optional<Step> writer = granted ? std::nullopt : reach.WriterOf(name);
    if (!granted && !writer) continue;
    findings.Add(
        "runs-callers-files", profile, "commands", "",
        absl::StrCat(Who(profile), held->possibly ? " possibly" : "", " holds ", held->ToString(),
                     ", and ", writer ? Quoted(writer->from) : "its caller", " writes ",
                     writer ? writer->detail : files,
                     ", where its commands may find settings or code."));
  }
}

// `judged` is `review`, or has a copy of its profiles for each caller. `reach` is of that.
void CheckExposures(const Review& review, const Review& judged, const Reach& reach,
                    const Roles& roles, Findings& findings) {
  std::set<std::string> idle;
  for (const auto& [name, access] : judged.profiles()) {
    if (roles.idle.contains(WithoutCaller(name))) idle.insert(name);
  }
  // A base with no credentials, which no pattern names, is there to be extended.
  const auto counts = [&](const Step& step) {
    const std::string from = WithoutCaller(step.from);
    const Profile& to = review.profiles().at(WithoutCaller(step.to)).profile;
    return roles.named.contains(from) || !reach.HoldingsOf(step.from).empty() ||
           !absl::c_linear_search(AncestorsOf(to), from);
  };
  std::set<std::tuple<std::string, std::string, Step::Kind>> told;
  for (const Reach::Exposure& exposure : reach.Exposures(idle, counts)) {
    const Step step = WithoutCaller(judged, exposure.step, /*any_home=*/true);
    // Asking for another's listed commands is what may_spawn is for.
    if (!step.controls || !told.emplace(step.from, step.key, step.kind).second) continue;
    findings.Add(IdFor(step.kind), review.profiles().at(step.from).profile, step.key, "",
                 absl::StrCat("profile ", step.ToString(), ". ", Quoted(step.to),
                              step.kind == Step::Kind::kSpawn ? " runs anything, and" : "",
                              exposure.holding->possibly ? " possibly" : "",
                              exposure.holding->has_value() ? " holds " : " can use ",
                              exposure.holding->ToString(), "."));
  }
}

}  // namespace

Roles RolesOf(const Review& review, const Reach& reach) {
  Roles roles;
  std::set<std::string> patterns;
  const auto name_all = [&](const std::string& pattern) {
    if (!patterns.insert(pattern).second) return;
    for (std::string& name : reach.Matching(pattern)) roles.named.insert(std::move(name));
  };
  const auto& callers = review.policy().callers;
  // A system policy with no callers yet is judged as if it had some.
  bool all_granted = !callers;
  for (const CallerRule& rule : callers.value_or(std::vector<CallerRule>())) {
    for (const std::string& pattern : rule.profiles) {
      all_granted |= pattern == "*";
      if (pattern != "*") name_all(pattern);
    }
  }
  roles.granted = roles.named;
  std::set<std::string> bases;
  for (const auto& [name, access] : review.profiles()) {
    if (all_granted) roles.granted.insert(name);
    absl::c_for_each(access.profile.may_spawn, name_all);
    for (std::string& base : AncestorsOf(access.profile)) bases.insert(std::move(base));
  }
  for (const std::string& name : bases) {
    const auto& commands = review.profiles().at(name).profile.commands;
    if ((commands && commands->empty()) || (!all_granted && !roles.named.contains(name)))
      roles.idle.insert(name);
  }
  return roles;
}

void CheckRoutes(const Review& review, const Reach& reach, const Roles& roles, Findings& findings) {
  if (const std::unique_ptr<Review> copies = ForEachCaller(review, reach, "")) {
    CheckExposures(review, *copies, Reach(*copies), roles, findings);
  } else {
    CheckExposures(review, review, reach, roles, findings);
  }
  for (const Step& login : reach.OwnerLogins()) {
    if (login.possibly) continue;
    findings.Add(IdFor(login.kind), review.profiles().at(login.from).profile, login.key, "",
                 absl::StrCat("profile ", login.ToString(), "."));
  }
  CheckFixedCommands(review, reach, roles, findings);
  CheckPatterns(review, reach, findings);
}

}  // namespace spawnd::policy
