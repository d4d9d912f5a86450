#include "client/cli/doctor/findings.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "client/cli/arguments.h"
#include "client/cli/json.h"

namespace spawnd::cli::doctor {
namespace {

constexpr size_t kCheckColumn = 9;
constexpr size_t kMessageColumn = 20;

const char* Name(Level level) {
  if (level == Level::kOk) return "ok";
  return level == Level::kNote ? "note" : "problem";
}

Json ToJson(const Findings& findings, size_t problems) {
  Json checks = Json::array();
  for (const Finding& finding : findings) {
    checks.push_back({{"check", finding.check},
                      {"level", Name(finding.level)},
                      {"message", ToUtf8(finding.message)},
                      {"fix", finding.fix.empty() ? Json() : Json(ToUtf8(finding.fix))}});
  }
  return {{"problem_count", problems}, {"checks", checks}};
}

std::string ToText(const Findings& findings, size_t problems) {
  std::string text;
  for (const Finding& finding : findings) {
    std::string head = Name(finding.level);
    head.resize(kCheckColumn, ' ');
    head += finding.check;
    text += Indented(finding.message, kMessageColumn).replace(0, head.size(), head);
    if (!finding.fix.empty()) text += Indented("Fix: " + finding.fix, kMessageColumn);
  }
  if (problems == 0) return text + "\nNo problems.\n";
  return absl::StrCat(text, "\n", problems, problems == 1 ? " problem.\n" : " problems.\n");
}

}  // namespace

Finding ProblemFrom(std::string check, const absl::Status& error, std::string usual_fix) {
  Finding finding = {Level::kProblem, std::move(check), std::string(error.message()),
                     std::move(usual_fix)};
  size_t end = finding.message.rfind(". ");
  if (end == std::string::npos) end = finding.message.rfind("; ");
  if (end == std::string::npos || finding.message.find('\n') != std::string::npos) return finding;
  finding.fix = finding.message.substr(end + 2);
  finding.message.resize(end);
  return finding;
}

int ReportFindings(const Findings& findings, bool json) {
  const size_t problems = std::count_if(findings.begin(), findings.end(), [](const Finding& f) {
    return f.level == Level::kProblem;
  });
  const int code =
      json ? ReportJson(ToJson(findings, problems)) : Report(ToText(findings, problems));
  return code == 0 && problems > 0 ? kExitFindings : code;
}

}  // namespace spawnd::cli::doctor
