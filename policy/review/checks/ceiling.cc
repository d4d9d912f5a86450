#include "policy/review/checks/ceiling.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "policy/model/backends.h"
#include "policy/model/load/trusted_files.h"
#include "policy/model/parse/ceiling.h"
#include "policy/review/checks/checks.h"
#include "policy/review/settings.h"

namespace spawnd::policy {
namespace {

std::vector<std::pair<std::string, std::string>> WrittenKeysOf(const Ceiling& ceiling) {
  std::vector<std::pair<std::string, std::string>> written;
  if (ceiling.system_only) written.emplace_back("brokers", R"("system")");
  Profile profile = ceiling.profile;
  profile.name = "ceiling";
  // So that "~" stays as it is.
  if (profile.run_as) profile.run_as->home = "~";
  const Access access = AccessTo(profile, {}, {.home = "~"}).value_or(Access());
  for (const Setting& setting : SettingsOf(access)) {
    if (!setting.origin) continue;
    written.emplace_back(setting.Name(), setting.toml.empty() ? R"("")" : setting.toml);
  }
  // These have no setting of their own.
  if (ceiling.bounds.contains("secrets") && profile.secrets.empty())
    written.emplace_back("secrets", "{}");
  if (ceiling.bounds.contains("filesystem.home_files") && profile.filesystem.home_files.empty())
    written.emplace_back("filesystem.home_files", "{}");
  if (ceiling.bounds.contains("backend.unconfined") && !BackendOf(profile).remote)
    written.emplace_back("backend.unconfined", ceiling.not_remote.empty() ? "true" : "false");
  return written;
}

}  // namespace

CeilingFile LoadCeilingFile(const std::string& file, bool offline) {
  CeilingFile loaded;
  if (file.empty() && offline) return loaded;
  TrustedFiles files(/*owner=*/0, loaded.problems);
  files.TrustEveryone();
  const std::optional<std::string> text =
      file.empty() ? ReadCeiling(loaded.problems) : files.Read(file);
  if (text || !loaded.problems.empty()) loaded.path = file.empty() ? kCeilingPath : file;
  if (!text) return loaded;
  Ceiling ceiling = ParseCeiling(loaded.path, *text, {.offline = offline}, loaded.problems);
  if (!loaded.problems.empty()) return loaded;
  loaded.written = WrittenKeysOf(ceiling);
  loaded.ceiling = std::move(ceiling);
  return loaded;
}

void CheckAgainstCeiling(const Review& review, Findings& findings) {
  const CeilingFile& file = review.ceiling();
  for (const Problem& problem : file.problems) findings.Add("invalid-ceiling", problem);
  if (!file.ceiling) return;
  if (!CheckBroker(*file.ceiling, review.config()).ok()) {
    findings.Add("above-ceiling",
                 {.file = review.path(),
                  .message = absl::StrCat("the ceiling ", file.path, R"( has brokers = "system", )",
                                          "so no user's broker may load this policy. If it is "
                                          "the system broker's, add --system.")});
  }
  for (const auto& [name, access] : review.profiles()) {
    for (const Excess& excess : review.Excesses(access)) {
      findings.Add("above-ceiling", access.profile, excess.key, excess.ToString(),
                   absl::StrCat(Who(access.profile), " exceeds the ceiling ", file.path, " at ",
                                excess.ToString(), "."));
    }
  }
}

}  // namespace spawnd::policy
