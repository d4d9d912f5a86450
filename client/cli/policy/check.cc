// spawnctl policy check: needs no broker, and runs no secret command.

#include <filesystem>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "base/paths.h"
#include "base/text.h"
#include "client/cli/commands.h"
#include "client/cli/json.h"
#include "client/cli/policy/common.h"
#include "client/cli/policy/sarif.h"
#include "policy/review/findings.h"

namespace spawnd::cli {
namespace {

using policy::Finding;
using policy::Level;

struct Outcome {
  std::string path;
  const policy::Review* review;  // Null if the policy does not load.
  std::vector<Finding> findings;

  size_t profile_count() const { return review == nullptr ? 0 : review->profiles().size(); }
  std::set<std::string> skipped() const {
    return review == nullptr ? std::set<std::string>() : review->skipped();
  }
};

Json ToJson(const Outcome& outcome) {
  Json open = Json::array();
  Json accepted = Json::array();
  for (const Finding& finding : outcome.findings) {
    Json entry = {{"id", finding.id},
                  {"level", NameOf(finding.level)},
                  {"profile", finding.profile.empty() ? Json() : Json(finding.profile)},
                  {"file", ToUtf8(finding.file)},
                  {"line", finding.line},
                  {"column", finding.column},
                  {"message", ToUtf8(finding.message)},
                  {"fix", finding.fix}};
    if (finding.accepted) entry["reason"] = ToUtf8(*finding.accepted);
    (finding.accepted ? accepted : open).push_back(std::move(entry));
  }
  return {{"policy_path", ToUtf8(outcome.path)},
          {"policy_hash", outcome.review == nullptr ? Json() : Json(outcome.review->policy().hash)},
          {"profile_count", outcome.profile_count()},
          {"findings", std::move(open)},
          {"accepted", std::move(accepted)},
          {"skipped", outcome.skipped()}};
}

std::string CountedOrNo(size_t count, const char* noun) {
  return absl::StrCat(count == 0 ? "no" : absl::StrCat(count), " ", noun, count == 1 ? "" : "s");
}

std::string ToText(const Finding& finding) {
  const Tone tone = finding.level >= Level::kHigh     ? Tone::kBad
                    : finding.level == Level::kMedium ? Tone::kWarn
                                                      : Tone::kPlain;
  // Any other error's message has it.
  const bool says_fix =
      finding.level == Level::kError && (finding.id != "above-ceiling" || finding.profile.empty());
  std::string where = finding.file;
  if (finding.line > 0) absl::StrAppend(&where, ":", finding.line, ":", finding.column);
  return absl::StrCat(Paint(tone, NameOf(finding.level)), "  ", Paint(Tone::kBold, finding.id),
                      "  ", Printable(where), "\n  ", Printable(finding.message), "\n",
                      says_fix ? "" : "  Fix: " + finding.fix + "\n", "\n");
}

std::string ToText(const Outcome& outcome) {
  std::string text;
  Rows accepted = {{"ACCEPTED", "PROFILE", "WHERE", "REASON"}};
  for (const Finding& finding : outcome.findings) {
    if (!finding.accepted) {
      text += ToText(finding);
      continue;
    }
    accepted.push_back({finding.id, finding.profile,
                        Where(*outcome.review, {finding.profile, finding.file, finding.line}),
                        *finding.accepted});
  }
  const size_t waived = accepted.size() - 1;
  const size_t open = outcome.findings.size() - waived;
  if (waived > 0) text += Table(accepted, [](size_t, size_t) { return Tone::kPlain; }) + "\n";
  absl::StrAppend(&text, Printable(outcome.path), ": ");
  if (outcome.review == nullptr) return text + CountedOrNo(open, "error") + "\n";
  return absl::StrCat(text, CountedOrNo(outcome.profile_count(), "profile"), ", ",
                      Paint(open == 0 ? Tone::kGood : Tone::kBold, CountedOrNo(open, "finding")),
                      waived == 0 ? "" : absl::StrCat(", ", waived, " accepted"), "\n",
                      SkippedText(*outcome.review));
}

// A CI job runs at the top of its checkout, and that is where its viewer looks for files.
std::string SarifRoot(const std::string& path) {
  std::error_code error;
  const std::string here = std::filesystem::current_path(error);
  return !error && IsWithin(path, here) ? here : Dirname(path);
}

bool Fails(const Outcome& outcome, const std::string& fail_on) {
  Level least = Level::kLow;
  for (const Level level : {Level::kMedium, Level::kHigh, Level::kError}) {
    if (fail_on == NameOf(level)) least = level;
  }
  return absl::c_any_of(outcome.findings, [least](const Finding& finding) {
    return finding.level >= least && !finding.accepted;
  });
}

}  // namespace

int PolicyCheckCommand(const Arguments& arguments) {
  const absl::StatusOr<std::string> path = PolicyPath(arguments, arguments.operand);
  if (!path.ok()) return CouldNotRun(path.status());
  const absl::StatusOr<policy::ReviewOptions> options = ReviewOptionsFor(arguments, *path);
  if (!options.ok()) return CouldNotRun(options.status());
  std::vector<policy::Problem> problems;
  const auto review = policy::Review::Load(*path, *options, &problems);
  if (!review.ok() && problems.empty()) return CouldNotRun(review.status());

  Outcome outcome = {*path, review.ok() ? review->get() : nullptr};
  if (review.ok()) outcome.findings = FindRisks(**review, policy::Reach(**review));
  for (const policy::Problem& problem : problems) {
    outcome.findings.push_back(InvalidPolicy(problem));
  }
  const int code = arguments.policy.sarif
                       ? ReportJson(ToSarif(outcome.findings, outcome.skipped(), SarifRoot(*path)))
                   : arguments.global.json ? ReportJson(ToJson(outcome))
                                           : Report(ToText(outcome));
  return code == 0 && Fails(outcome, arguments.policy.fail_on) ? kExitFindings : code;
}

}  // namespace spawnd::cli
