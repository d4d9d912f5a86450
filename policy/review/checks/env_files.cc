#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "base/files.h"
#include "base/refusal.h"
#include "base/text.h"
#include "policy/model/env/dotenv.h"
#include "policy/model/env/environment.h"
#include "policy/review/checks/checks.h"

namespace spawnd::policy {
namespace {

// An env file's error reads "env file FILE:LINE: MESSAGE".
Problem EnvProblem(const std::string& path, const absl::Status& error) {
  Problem problem = {.file = path, .message = std::string(error.message())};
  absl::string_view rest = error.message();
  if (!absl::ConsumePrefix(&rest, "env file " + Printable(path) + ":")) return problem;
  const size_t colon = rest.find(':');
  if (int line;
      colon != absl::string_view::npos && absl::SimpleAtoi(rest.substr(0, colon), &line)) {
    problem.line = line;
    problem.column = 1;
    rest.remove_prefix(colon + 1);
  }
  problem.message = std::string(absl::StripLeadingAsciiWhitespace(rest));
  return problem;
}

// Whether something besides its env files may give the profile a variable that matches.
bool MayComeFromElsewhere(const Profile& profile, const std::string& required) {
  return absl::StrContains(required, '*') || !AnyGlobMatches(profile.env.allow, required);
}

class EnvFileChecks {
 public:
  EnvFileChecks(const Review& review, Findings& findings) : review_(review), findings_(findings) {}

  void Check(Profile profile) {
    EnvironmentSources sources;
    for (const std::string& path : profile.env.files) {
      if (std::optional<Secret> content = Read(path)) sources.files.push_back(*std::move(content));
    }
    if (sources.files.size() != profile.env.files.size()) return;
    for (const auto& [name, secret] : profile.secrets) sources.secrets[name] = Secret("unread");
    std::erase_if(profile.env.require, std::bind_front(MayComeFromElsewhere, std::cref(profile)));
    const absl::Status built = BuildEnvironment(profile, {}, sources).status();
    if (ReasonOf(built) == reason::kVariableRequired.name) {
      return findings_.Add("missing-variable", profile, "env.require", profile.name,
                           absl::StrCat(built.message(), "."));
    }
    for (const std::string& path : profile.env.files) {
      if (absl::StartsWith(built.message(), "env file " + Printable(path))) Invalid(path, built);
    }
  }

 private:
  // Nothing if it cannot be used. CheckSources reports one that is not there.
  std::optional<Secret> Read(const std::string& path) {
    const Resolved file = review_.host().Resolve(path);
    if (!file.exists()) return std::nullopt;
    const absl::StatusOr<UniqueFd> fd = OpenRegularFile(file.path);
    if (!fd.ok()) {
      review_.Skip(absl::StrCat("env file ", Printable(path), ": ", fd.status().message()));
      return std::nullopt;
    }
    absl::StatusOr<Secret> content = ReadSecret(fd->get(), kMaxEnvFileBytes);
    if (!content.ok()) {
      Invalid(path, content.status());
      return std::nullopt;
    }
    if (parsed_.insert(path).second) Parse(path, *content);
    return *std::move(content);
  }

  void Parse(const std::string& path, const Secret& content) {
    Dotenv dotenv;
    if (const absl::Status parsed = dotenv.Add(path, content.Reveal()); !parsed.ok()) {
      return Invalid(path, parsed);
    }
    if (const std::optional<Dotenv::Repeat>& repeat = dotenv.repeat()) {
      findings_.Add("repeated-variable",
                    {path, static_cast<int>(repeat->line), 1,
                     absl::StrCat("this replaces the value on line ", repeat->earlier, ".")});
    }
  }

  void Invalid(const std::string& path, const absl::Status& why) {
    if (invalid_.insert(path).second) findings_.Add("invalid-env-file", EnvProblem(path, why));
  }

  const Review& review_;
  Findings& findings_;
  std::set<std::string> parsed_;
  std::set<std::string> invalid_;
};

}  // namespace

void CheckEnvFiles(const Review& review, Findings& findings) {
  if (review.offline()) return;
  EnvFileChecks checks(review, findings);
  for (const auto& [name, access] : review.profiles()) {
    if (!access.profile.env.files.empty()) checks.Check(access.profile);
  }
}

}  // namespace spawnd::policy
