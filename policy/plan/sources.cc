#include "policy/plan/sources.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/paths.h"
#include "base/placeholder.h"
#include "base/refusal.h"
#include "base/status.h"
#include "base/text.h"
#include "policy/model/keys/key.h"
#include "policy/model/routes.h"
#include "policy/plan/sensitive/command_files.h"

namespace spawnd::policy {

// A shell's PATH often starts in a project: .venv/bin, node_modules/.bin.
Strings SafeDirectories(const std::string& search_path, const PathChecker& checker) {
  Strings directories = absl::StrSplit(search_path, ':');
  std::erase_if(directories, [&checker](const std::string& directory) {
    if (!directory.starts_with('/')) return true;
    const Resolved resolved = checker.views().broker.Resolve(directory);
    return checker.protected_paths().PlantedLink(resolved) != nullptr ||
           checker.protected_paths().WorkersCanWriteIn(resolved.path);
  });
  return directories;
}

absl::StatusOr<std::string> FindProgram(const std::string& program, const Strings& directories,
                                        absl::string_view key, const PathChecker& checker) {
  // Named by its path, it is itself a protected path.
  if (program.starts_with('/')) {
    RETURN_IF_ERROR(checker.Source(program, key, checker.views().broker).status());
    return program;
  }
  for (const std::string& directory : directories) {
    const Resolved found = checker.views().broker.Resolve(JoinPath(directory, program));
    if (!found.is_file() || (found.mode & (S_IXUSR | S_IXGRP | S_IXOTH)) == 0) continue;
    if (checker.protected_paths().WorkersCanWriteIn(Dirname(found.path))) break;
    RETURN_IF_ERROR(checker.CheckLinks(found, key));
    return JoinPath(directory, program);
  }
  return Refuse(
      reason::kSourceUnavailable, checker.who(), " has no value for ", key, ": its command ",
      Quoted(program),
      " is not in the broker's PATH, or only where workers can write. Install it, or name "
      "it by its full path.");
}

namespace {

absl::StatusOr<std::string> FileOf(const SecretSource& secret, absl::string_view key,
                                   const BrokerConfig& broker, const PathChecker& checker) {
  if (secret.credential.empty()) return secret.file;
  std::string path = JoinPath(broker.credentials_dir, secret.credential);
  if (!broker.credentials_dir.empty() && !checker.views().broker.Resolve(path).absent())
    return path;
  return Refuse(reason::kSourceUnavailable, checker.who(), " needs the credential ",
                Quoted(secret.credential), " (", key,
                "), which systemd did not give the broker. Add LoadCredential= or "
                "LoadCredentialEncrypted= with `systemctl ",
                broker.system ? "" : "--user ", "edit spawnd.service`, and restart it.");
}

}  // namespace

absl::StatusOr<Secret> BroughtValues(const Access& access, const Variables& offered) {
  Environment used;
  for (const auto& [name, secret] : access.profile.secrets) {
    if (!secret.from_caller || IsOverridden(access.profile, name)) continue;
    const absl::string_view value = offered.contains(name) ? offered.at(name).Reveal() : "";
    const std::string got = absl::StrCat("profile ", Quoted(access.profile.name),
                                         " takes the secret ", name, " from its caller, and got ");
    if (value.empty())
      return Refuse(
          reason::kVariableRequired, got, offered.contains(name) ? "it empty" : "none",
          ". Give it a value in the request's env; only `spawnctl run` sends its own variable.");
    if (value.size() > kMaxVariableBytes)
      return Refuse(reason::kLimitExceeded, got, "over the limit of 128 KiB. Send less.");
    if (!secret.hosts.empty() && std::ranges::any_of(value, absl::ascii_iscntrl))
      return Refuse(reason::kInvalidRequest, got, "a line break or control character. Remove it.");
    if (access.caller.parent != nullptr && IsPlaceholderText({value.data(), value.size()}))
      return Refuse(reason::kInvalidRequest, got, "another sandbox's placeholder. Send a value.");
    used.variables[name] = Secret(value);
  }
  return used.ToBlock();
}

absl::StatusOr<SourcesPlan> PlanSources(const Access& access, const BrokerConfig& broker,
                                        const PathChecker& checker) {
  SourcesPlan plan;
  for (const std::string& path : access.profile.env.files) {
    ASSIGN_OR_RETURN(Resolved file, checker.Source(path, "env.files", checker.views().broker));
    plan.env_files.push_back(std::move(file.path));
  }
  for (const Slot& slot : SlotsOf(access.profile)) {
    // The agent's files count only for an agent that is lent, so AgentPlan lists them.
    if (!slot.key.paths.is_source() || !slot.InForce() || slot.key.table() == "ssh_agent") continue;
    for (const std::string* path : slot.Paths()) plan.inputs.push_back(*path);
  }
  std::optional<Strings> directories;
  for (const auto& [name, secret] : access.profile.secrets) {
    if (secret.token_url || secret.withheld || secret.from_caller) continue;
    const std::string key = secret.Table(name);
    if (secret.command.empty()) {
      ASSIGN_OR_RETURN(const std::string path, FileOf(secret, key, broker, checker));
      ASSIGN_OR_RETURN(Resolved file, checker.Source(path, key, checker.views().broker));
      if (!secret.credential.empty()) plan.inputs.push_back(path);
      plan.secret_files[name] = std::move(file.path);
      continue;
    }
    if (!directories) directories = SafeDirectories(broker.search_path, checker);
    ASSIGN_OR_RETURN(plan.inputs.emplace_back(),
                     FindProgram(secret.command[0], *directories, key, checker));
    for (const CommandFile& found :
         FilesOfCommand(secret, access.worker.home, broker, checker.views().broker)) {
      RETURN_IF_ERROR(checker.CheckLinks(found.file, key));
      if (found.file.exists()) plan.inputs.push_back(found.named);
    }
    for (size_t i = 1; i < secret.command.size(); ++i) {
      // Present or not: whoever could create it could make it a link before the command runs.
      std::string path = JoinPath(secret.directory, secret.command[i]);
      const bool names_path = secret.command[i].starts_with('/')
                                  ? NormalizePath(path) != "/dev/null"
                                  : checker.views().broker.Resolve(path).exists();
      if (names_path) plan.inputs.push_back(std::move(path));
    }
  }
  // An empty PATH would mean the current directory.
  plan.search_path =
      directories && !directories->empty() ? absl::StrJoin(*directories, ":") : "/usr/bin:/bin";
  return plan;
}

}  // namespace spawnd::policy
