#include "broker/sandboxes/guard/user_settings.h"

#include <fnmatch.h>

#include <set>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "base/daemon/log.h"
#include "base/daemon/programs.h"
#include "base/digest/digest.h"
#include "base/files.h"
#include "base/ipc/frame.h"
#include "base/paths.h"
#include "base/refusal.h"
#include "base/text.h"
#include "broker/sandboxes/guard/helper.h"
#include "broker/sandboxes/guard/settings.h"
#include "policy/model/backends.h"
#include "policy/model/routes.h"
#include "policy/plan/network.h"
#include "policy/plan/sensitive/wide_roots.h"
#include "sandbox/host/sandbox.h"

namespace spawnd::broker {
namespace {

constexpr size_t kMaxUserFileBytes = 256 << 10;
constexpr int kMaxUserFiles = 448;
constexpr size_t kMaxAnswerBytes = 1 << 20;
constexpr int kAnswerSeconds = 60;

struct UserSettings {
  // A root that holds the home leaves out its dot-files, and where they lead.
  bool WorkersWrite(const std::string& path) const {
    const policy::ProtectedPaths& paths = checker.protected_paths();
    return paths.WorkersCanWriteIn(path, question.home()) ||
           (paths.WorkersCanWriteIn(Dirname(path)) &&
            policy::LeftOutOf({}, path, plan.access, checker.views().caller).empty());
  }

  void Read(const std::string& path) {
    const policy::Resolved found = checker.views().caller.Resolve(path);
    git::Question::File& file = *question.add_files();
    file.set_path(path);
    file.set_real_path(found.path);
    const auto hides = [&](const std::string& entry) {
      return IsWithin(found.path, checker.host().Resolve(entry).path);
    };
    if (!found.is_file() || absl::c_any_of(plan.access.profile.filesystem.hide, hides) ||
        policy::IsBelowPattern(plan.workspace.covers.hide, found.path)) {
      return;
    }
    file.set_workers_write(WorkersWrite(found.path));
    absl::Status fit = checker.CheckExposure(found.path, {.copy = true});
    if (!fit.ok()) fit = absl::UnknownError("it is a protected path");
    for (const policy::Resolved::Link& link : found.links) {
      if ((link.owner != 0 || plan.access.worker.uid == 0) && WorkersWrite(link.path))
        fit = absl::UnknownError("a worker could have made the link " + Printable(link.path));
    }
    const auto content =
        fit.ok() ? checker.views().caller.Read(found.path, kMaxUserFileBytes) : fit;
    file.set_present(!absl::IsPermissionDenied(content.status()));
    file.set_content(content.value_or(""));
    file.set_problem(std::string(content.status().message()));
  }

  // Only its aliases reach a worker, so a file may be a protected one.
  void ReadForSsh(const std::string& pattern) {
    const policy::Host& host = checker.views().caller;
    const std::string directory = host.Resolve(Dirname(pattern)).path;
    const policy::Strings names = host.List(directory).value_or(policy::Strings());
    question.add_files()->set_path(pattern);
    for (const std::string& name : std::set(names.begin(), names.end())) {
      if (fnmatch(Basename(pattern).c_str(), name.c_str(), FNM_PERIOD) != 0) continue;
      const std::string path = host.Resolve(JoinPath(directory, name)).path;
      if (IsWithin(path, "/proc") || question.files_size() >= kMaxUserFiles / 2) continue;
      git::Question::File& file = *question.add_files();
      file.set_path(pattern);
      file.set_content(host.Read(path, kMaxUserFileBytes).value_or(""));
    }
  }

  absl::StatusOr<git::Answer> AskUntilAnswered() {
    ASSIGN_OR_RETURN(const std::string program, ProgramPath("spawnd-git"));
    question.set_build(policy::LocalHost().Resolve(program).born);
    for (int round = 0;; ++round) {
      ASSIGN_OR_RETURN(const git::Answer answer, Ask(round));
      if (answer.wanted().empty()) return answer;
      for (const std::string& path : answer.wanted())
        question.ssh() ? ReadForSsh(path) : Read(path);
    }
  }

  // The last answer in each round is kept, so a helper runs only after a change.
  absl::StatusOr<git::Answer> Ask(int round) {
    const std::string bytes = question.SerializeAsString();
    const std::string kept = absl::StrCat(question.directory(), ".", round);
    git::Answer answer;
    if (answer.ParseFromString(ReadFile(kept, kMaxAnswerBytes).value_or("")) &&
        answer.question() == Sha256(bytes) && Exists(answer)) {
      return answer;
    }
    if (helper == nullptr) {
      git::Settings settings = WorkersIds(plan.access.worker);
      settings.set_view(question.directory());
      ASSIGN_OR_RETURN(const policy::SpawnPlan confined, GuardSandbox(settings, config));
      ASSIGN_OR_RETURN(helper, backend.Launch(RandomHex(8), confined));
      ASSIGN_OR_RETURN(control, RunGitHelper(*helper, "user"));
      RETURN_IF_ERROR(sandbox::LimitWaiting(control.get(), kAnswerSeconds));
    }
    RETURN_IF_ERROR(SendFrame(control.get(), bytes));
    ASSIGN_OR_RETURN(answer, ReceiveMessage<git::Answer>(control.get(), kMaxAnswerBytes));
    if (!answer.failure().empty()) return absl::UnknownError(Printable(answer.failure()));
    if (!Exists(answer) || question.files_size() + answer.wanted_size() > kMaxUserFiles)
      return absl::InternalError("spawnd-git gave no usable answer");
    answer.set_question(Sha256(bytes));
    WriteLocked(kept, answer.SerializeAsString()).IgnoreError();
    return answer;
  }

  bool Exists(const git::Answer& answer) const {
    return question.ssh() || !answer.wanted().empty() ||
           (absl::c_all_of(answer.start(), absl::ascii_isxdigit) &&
            checker.views()
                .broker.Resolve(JoinPath(question.directory(), answer.start()))
                .is_file());
  }

  // The name of the worker's first file, or "" if the user has none.
  absl::StatusOr<std::string> Make() {
    const auto variable = [this](const char* name, const std::string& usual) {
      const auto found = config.path_variables.find(name);
      return config.system || found == config.path_variables.end() ? usual : found->second;
    };
    const std::string xdg = variable("XDG_CONFIG_HOME", question.home() + "/.config") + "/git/";
    const std::string only = variable("GIT_CONFIG_GLOBAL", "");
    // A local sandbox has the host's own /etc.
    Read(policy::BackendOf(plan.access.profile).has_image ? "/etc/gitconfig" : "/");
    Read(only.empty() ? xdg + "config" : "/");
    Read(only.empty() ? question.home() + "/.gitconfig" : only);
    for (const char* name : {"ignore", "attributes"}) Read(xdg + name);
    if (absl::c_none_of(question.files(), [](const auto& file) { return file.present(); }))
      return "";
    ASSIGN_OR_RETURN(const git::Answer answer, AskUntilAnswered());
    return answer.start();
  }

  const policy::BrokerConfig& config;
  const policy::PathChecker& checker;
  LocalBackend& backend;
  const policy::SpawnPlan& plan;
  git::Question question;
  std::unique_ptr<sandbox::Sandbox> helper;
  UniqueFd control;
};

// Those that lead where the profile may go, as configuration for ssh.
absl::StatusOr<std::string> SshAliases(UserSettings settings) {
  const policy::Access& access = settings.plan.access;
  git::Question& question = settings.question;
  const std::string first = access.requester.home + "/.ssh/config";
  if (!settings.checker.views().caller.Resolve(first).is_file()) return "";
  question.set_ssh(true);
  question.set_home(access.requester.home);
  question.set_directory(Dirname(settings.plan.guard.store) + "/settings/ssh");
  settings.ReadForSsh(first);
  ASSIGN_OR_RETURN(const git::Answer answer, settings.AskUntilAnswered());
  std::string text;
  for (const git::Answer::Alias& alias : answer.aliases()) {
    const std::string host = policy::CanonicalHost(alias.host()).value_or("");
    const int port = static_cast<int>(alias.port());
    if (policy::KeyThatOpens(access.profile, host, port) == nullptr &&
        !policy::NeedsApproval(access.profile, host, port))
      continue;
    absl::StrAppend(&text, "Host ", alias.name(), "\n  HostName ", host, "\n  Port ", alias.port(),
                    alias.user().empty() ? "" : "\n  User ", alias.user(), "\n");
  }
  return text;
}

}  // namespace

absl::Status AddUserSettings(const policy::BrokerConfig& config, const policy::PathChecker& checker,
                             LocalBackend& backend, policy::SpawnPlan& plan) {
  const policy::Profile& profile = plan.access.profile;
  if (policy::BackendOf(profile).remote || plan.access.requester.home.empty())
    return absl::OkStatus();
  for (policy::Mount& mount : plan.mounts) {
    if (!absl::StartsWith(mount.content, policy::kSshConfigStart)) continue;
    const absl::StatusOr<std::string> aliases = SshAliases({config, checker, backend, plan});
    // They grant nothing, so a command can go without them.
    if (!aliases.ok())
      Log(Level::kWarning, "cannot read ssh's aliases: ", aliases.status().message());
    mount.content.insert(policy::kSshConfigStart.size(), aliases.value_or(""));
  }
  if (profile.git.settings == "none") return absl::OkStatus();
  UserSettings settings = {config, checker, backend, plan};
  git::Question& question = settings.question;
  question.set_home(checker.views().caller.Resolve(plan.access.requester.home).path);
  for (const policy::Mount& mount : plan.mounts) {
    if (mount.source == mount.target && mount.planned.first != policy::FileId())
      question.add_shown(mount.source);
  }
  question.set_strict(plan.guard.strict);
  question.set_has_name(!profile.git.name.empty());
  question.set_has_email(!profile.git.email.empty());
  // It keeps what was copied before a file was hidden.
  const std::string name = Sha256Hex(
      absl::StrCat(config.policy_path, "\n", plan.access.home_id, "\n", plan.guard.strict, "\n",
                   plan.workspace.path(), "\n", absl::StrJoin(profile.filesystem.hide, "\n")));
  question.set_directory(
      absl::StrCat(Dirname(plan.guard.store), "/settings/", profile.name, "-", name.substr(0, 24)));
  const absl::StatusOr<std::string> start = settings.Make();
  if (!start.ok()) {
    return !ReasonOf(start.status()).empty()
               ? start.status()
               : Refuse(reason::kSourceUnavailable, checker.who(),
                        " cannot have your git settings: ", start.status().message(),
                        ". To go without them, set git.settings = \"none\".");
  }
  // A named sandbox may need it later.
  if (start->empty() && plan.sandbox.empty()) return absl::OkStatus();
  plan.mounts.push_back({.kind = policy::Mount::Kind::kState,
                         .target = kGitSettings,
                         .source = question.directory(),
                         .brokers = true,
                         .mode = 0777});
  if (start->empty()) return absl::OkStatus();
  plan.base_env["GIT_CONFIG_SYSTEM"] = JoinPath(kGitSettings, *start);
  plan.base_env["SPAWND_MANAGED"] += " GIT_CONFIG_SYSTEM";
  return absl::OkStatus();
}

}  // namespace spawnd::broker
