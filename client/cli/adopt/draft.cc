#include "client/cli/adopt/draft.h"

#include <filesystem>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/paths.h"
#include "base/places.h"
#include "base/status.h"
#include "client/cli/policy/common.h"
#include "policy/review/findings.h"
#include "policy/review/reach.h"

namespace spawnd::cli {

std::string TomlList(const std::vector<std::string>& items) {
  const auto append = [](std::string* out, const std::string& item) { *out += TomlString(item); };
  return "[" + absl::StrJoin(items, ", ", append) + "]";
}

std::string RealPath(const std::string& path) {
  std::error_code error;
  const std::string real = std::filesystem::weakly_canonical(path, error);
  return NormalizePath(error ? path : real);
}

absl::StatusOr<std::string> DraftPath(const Arguments& arguments) {
  const std::string path =
      arguments.global.policy.empty() ? UserPlaces().policy : arguments.global.policy;
  if (path.empty()) return absl::NotFoundError("this user has no home. Set HOME.");
  return AbsolutePath(path);
}

absl::StatusOr<std::vector<Objection>> CheckDraft(const Arguments& arguments,
                                                  const std::string& text) {
  ASSIGN_OR_RETURN(const std::string path, DraftPath(arguments));
  ASSIGN_OR_RETURN(policy::ReviewOptions options, ReviewOptionsFor(arguments, path));
  const std::vector<policy::SourceFile> files = {{path, text}};
  options.files = &files;
  std::vector<policy::Problem> problems;
  const auto review = policy::Review::Load(path, options, &problems);
  if (!review.ok() && problems.empty()) return review.status();
  std::vector<policy::Finding> findings;
  if (review.ok()) findings = FindRisks(**review, policy::Reach(**review));
  for (const policy::Problem& problem : problems) findings.push_back(InvalidPolicy(problem));
  std::vector<Objection> objections;
  for (const policy::Finding& finding : findings) {
    if (finding.accepted) continue;
    objections.push_back({finding.id, finding.profile, finding.file == path ? finding.line : 0,
                          finding.message, finding.level >= policy::Level::kMedium,
                          finding.level == policy::Level::kHigh});
  }
  return objections;
}

}  // namespace spawnd::cli
