#include "client/cli/verify/copy.h"

#include <fcntl.h>

#include "absl/strings/str_join.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/status.h"
#include "policy/review/questions.h"
#include "policy/review/settings.h"

namespace spawnd::cli {

absl::Status CreatePrivateFile(const std::string& path, const std::string& text) {
  const UniqueFd file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  RETURN_IF_ERROR(Check(file.get(), "cannot create ", path));
  return WriteAll(file.get(), text);
}

absl::StatusOr<std::string> WriteOpenCopy(const policy::Review& review,
                                          const policy::SpawnPlan& plan,
                                          const std::string& directory) {
  policy::Access access = plan.access;
  policy::Profile& profile = access.profile;
  const std::string value = JoinPath(directory, "value");
  const std::string variables = JoinPath(directory, "variables");
  std::string lines;
  for (const auto& [name, key] : VariableSources(review, plan)) {
    if (key == "env.allow") absl::StrAppend(&lines, name, "=made-up\n");
  }
  RETURN_IF_ERROR(CreatePrivateFile(value, "made-up-for-the-probe"));
  RETURN_IF_ERROR(CreatePrivateFile(variables, lines));

  profile.commands.reset();
  profile.run_as.reset();
  profile.ask = false;
  profile.approvers = {};
  profile.accept.clear();
  profile.env.require.clear();
  if (!profile.env.files.empty()) profile.env.files = {variables};
  for (auto& [name, secret] : profile.secrets) {
    if (secret.token_url || secret.from_caller) continue;
    const bool aws = secret.kind == policy::SecretSource::Kind::kAws;
    secret = {.file = aws ? "" : value,
              .command = aws ? policy::Strings{"echo", "made-up"} : policy::Strings(),
              .hosts = secret.hosts,
              .kind = secret.kind,
              .as_file = secret.as_file};
  }
  // The copy has no other profile to name.
  if (!profile.may_spawn.empty()) profile.may_spawn = {profile.name};

  std::string text =
      absl::StrCat("version = 1\n[profiles.", policy::QuotedValue(profile.name), "]\n");
  for (const policy::Setting& setting : SettingsOf(access)) {
    if (!setting.origin || setting.toml.empty()) continue;
    const auto quote = [](std::string* out, const std::string& part) {
      *out += policy::QuotedValue(part);
    };
    absl::StrAppend(&text, absl::StrJoin(setting.key, ".", quote), " = ", setting.toml, "\n");
  }
  std::string path = JoinPath(directory, "policy.toml");
  RETURN_IF_ERROR(CreatePrivateFile(path, text));
  return path;
}

}  // namespace spawnd::cli
