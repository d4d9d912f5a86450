#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "policy/review/checks/checks.h"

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

}  // namespace

void CheckRoutes(const Review& review, const Reach& reach, Findings& findings) {
  for (const Reach::Exposure& exposure : reach.Exposures()) {
    const Step& step = exposure.step;
    // Asking for another's listed commands is what may_spawn is for.
    if (!step.controls) continue;
    findings.Add(IdFor(step.kind), review.profiles().at(step.from).profile, step.key, "",
                 absl::StrCat("profile ", step.ToString(), ". ", Quoted(step.to),
                              step.kind == Step::Kind::kSpawn ? " runs anything, and" : "",
                              exposure.holding->possibly ? " possibly" : "",
                              exposure.holding->has_value() ? " holds " : " can use ",
                              exposure.holding->ToString(), "."));
  }
  CheckPatterns(review, reach, findings);
}

}  // namespace spawnd::policy
