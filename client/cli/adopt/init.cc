// spawnctl init: writes a first policy, or adds a coding agent's profile to one.
#include <fcntl.h>
#include <sys/stat.h>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/places.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/adopt/agent_profile.h"
#include "client/cli/adopt/draft.h"
#include "client/cli/broker_access.h"
#include "client/cli/commands.h"
#include "client/cli/console.h"
#include "client/cli/edit/policy_editor.h"
#include "policy/model/load/load.h"
#include "policy/model/parse/load.h"
#include "policy/plan/paths/git.h"
#include "policy/review/findings.h"

namespace spawnd::cli {
namespace {

constexpr absl::Duration kSetUpTimeout = absl::Minutes(2);

bool Exists(const std::string& path) {
  struct stat status;
  return lstat(path.c_str(), &status) == 0;
}

bool IsFitRoot(const std::string& root, const std::string& policy) {
  const std::string home = RealPath(HomeDirectory());
  return !IsWithin(home, root) && !IsWithin(RealPath(policy), root) &&
         !root.starts_with(home + "/.") && !IsWithin(root, "/usr") && !IsWithin(root, "/etc");
}

// The project around the working directory, or ~/src if that is no place for a worker.
absl::StatusOr<std::string> ChooseRoot(const std::string& policy) {
  ASSIGN_OR_RETURN(std::string here, AbsolutePath("."));
  here = RealPath(here);
  const std::string home = RealPath(HomeDirectory());
  std::string root = here;
  for (std::string dir = here; !IsWithin(home, dir); dir = Dirname(dir)) {
    if (!Exists(dir + "/.git")) continue;
    root = dir;
    break;
  }
  return IsFitRoot(root, policy) ? root : JoinPath(home, "src");
}

// The checkout that holds a linked worktree's or a submodule's git directory, or "".
std::string MainCheckout(const std::string& root, const std::string& policy) {
  const auto git = policy::FindOutsideGitDirectories(root, policy::LocalHost());
  if (!git) return "";
  const std::string checkout = git->common.path.substr(0, (git->common.path + "/").find("/.git/"));
  return !checkout.empty() && IsFitRoot(checkout, policy) ? checkout : "";
}

// A command for the user to type.
std::string RunLine(const Arguments& arguments, const std::string& path, absl::string_view rest) {
  return absl::StrCat("  spawnctl run ",
                      arguments.global.policy.empty() ? "" : "--policy " + Printable(path) + " ",
                      "-p ", rest, "\n");
}

absl::StatusOr<std::unique_ptr<PolicyEditor>> OpenOrStart(const Arguments& arguments,
                                                          const std::string& path,
                                                          const std::string& root) {
  if (!Exists(path) && ReadLink(AT_FDCWD, Dirname(path)).ok()) {
    return absl::FailedPreconditionError(Dirname(path) +
                                         " is a link. Give the real path with --policy.");
  }
  return PolicyEditor::Open(arguments, path, FirstPolicy(root));
}

// Refuses an edit that brings an error or a high risk, and warns of a lesser one.
absl::Status CheckEdit(const PolicyEditor& editor) {
  ASSIGN_OR_RETURN(const std::unique_ptr<policy::Review> draft, editor.Draft());
  std::vector<policy::Finding> known;
  if (!editor.is_new()) known = FindRisks(editor.before(), policy::Reach(editor.before()));
  for (const policy::Finding& finding : FindRisks(*draft, policy::Reach(*draft))) {
    const auto is_same = [&finding](const policy::Finding& other) {
      return other.id == finding.id && other.profile == finding.profile;
    };
    if (finding.accepted || absl::c_any_of(known, is_same)) continue;
    const std::string text = absl::StrCat(finding.message, " ", finding.fix);
    if (finding.level >= policy::Level::kHigh) {
      return absl::FailedPreconditionError(
          absl::StrCat("the policy would not pass its check: ", text, " Nothing was written."));
    }
    if (finding.level == policy::Level::kMedium || finding.id == "missing-source") Complain(text);
  }
  return absl::OkStatus();
}

absl::Status WriteFirstPolicy(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const std::string path, DraftPath(arguments));
  ASSIGN_OR_RETURN(const std::string root, ChooseRoot(path));
  const absl::Status exists = absl::AlreadyExistsError(
      path + " exists. Edit it, add a profile with --agent, or name a new file with --policy.");
  if (Exists(path)) return exists;
  ASSIGN_OR_RETURN(const auto editor, OpenOrStart(arguments, path, root));
  if (!editor->is_new()) return exists;
  RETURN_IF_ERROR(CheckEdit(*editor));
  ASSIGN_OR_RETURN(const PolicyEditor::Outcome outcome, editor->Save());
  Report(absl::StrCat("Wrote ", Printable(path), ". In a project at or below ", Printable(root),
                      ", try:\n", RunLine(arguments, path, "default -- sh")));
  return outcome.reload;
}

// One user's agents take turns in a project. A profile with an account of its own stays apart.
absl::Status ShareWithOtherAgents(PolicyEditor& editor, AgentRequest& request) {
  request.shared_with = {policy::kBuiltinProfile, "default"};
  for (const auto& [name, other] : editor.before().policy().profiles) {
    const Agent* agent = AgentOfProfile(name, other.description);
    if (agent == nullptr || agent->name != name ||
        other.description == AgentDescription(*agent, /*own_account=*/true)) {
      continue;
    }
    request.shared_with.push_back(name);
    if (AnyGlobMatches(other.workspace.shared_with, request.profile)) continue;
    RETURN_IF_ERROR(editor.Append(name, "workspace.shared_with", {TomlString(request.profile)}));
  }
  return absl::OkStatus();
}

// For a profile that `init` wrote before: all that it can lack is this project.
absl::Status AddProject(PolicyEditor& editor, const Agent& agent, const AgentRequest& request) {
  ASSIGN_OR_RETURN(const policy::Access* access, editor.before().Find(request.profile));
  const policy::Profile& profile = access->profile;
  const auto has_key = [&profile](const KeySource& key) {
    const auto secret = profile.secrets.find(key.kind->variable);
    return secret != profile.secrets.end() && secret->second.file == key.file &&
           secret->second.command == key.command;
  };
  if (profile.description != AgentDescription(agent, request.own_account)) {
    return absl::AlreadyExistsError(absl::StrCat(
        editor.before().path(), " has another profile ", Quoted(request.profile),
        ". For a second account, give --name. To replace that profile, delete it first."));
  }
  if (request.key && !has_key(*request.key)) {
    return absl::AlreadyExistsError(absl::StrCat(
        "profile ", Quoted(request.profile),
        " has another key, or none. To change that, set its secrets.", request.key->kind->variable,
        " in ", editor.before().path(), ". For a second account, give --name."));
  }
  // Outside a project, the root is only a first policy's guess.
  ASSIGN_OR_RETURN(const std::string here, AbsolutePath("."));
  if (!IsWithin(RealPath(here), request.root)) return absl::OkStatus();
  std::vector<std::string> added;
  for (const std::string& wanted : {request.root, request.main_checkout}) {
    const auto covers = [&](const std::string& root) { return IsWithin(wanted, RealPath(root)); };
    if (!wanted.empty() && absl::c_none_of(profile.workspace.roots, covers))
      added.push_back(TomlString(wanted));
  }
  return editor.Append(request.profile, "workspace.roots", added);
}

struct SavedAgent {
  PolicyEditor::Outcome outcome;
  bool has_key = false;
  std::vector<std::string> roots;
};

absl::StatusOr<SavedAgent> SaveAgent(const Arguments& arguments, const std::string& path,
                                     const Agent& agent, AgentRequest request) {
  ASSIGN_OR_RETURN(const auto editor, OpenOrStart(arguments, path, request.root));
  const UserTools tools(editor->before().policy());
  ASSIGN_OR_RETURN(request.key, ChooseKey(agent, arguments.init, path, tools));
  const std::string file = request.key ? request.key->file : "";
  for (const std::string& root : {request.root, request.main_checkout}) {
    if (file.empty() || root.empty() || !(IsWithin(file, root) || IsWithin(RealPath(file), root)))
      continue;
    return absl::FailedPreconditionError(
        absl::StrCat(file, " lies in ", root, ", where the agent could read it. Move it to ",
                     Dirname(path), "."));
  }
  const auto& profiles = editor->before().policy().profiles;
  bool has_key = request.key.has_value();
  if (const auto found = profiles.find(request.profile); found != profiles.end()) {
    RETURN_IF_ERROR(AddProject(*editor, agent, request));
    has_key = absl::c_any_of(agent.keys, [&found](const AgentKey& key) {
      return found->second.secrets.contains(key.variable);
    });
  } else {
    if (!request.own_account) RETURN_IF_ERROR(ShareWithOtherAgents(*editor, request));
    ASSIGN_OR_RETURN(const std::string text, AgentProfile(agent, request, tools));
    RETURN_IF_ERROR(editor->AddProfile(text));
  }
  RETURN_IF_ERROR(CheckEdit(*editor));
  ASSIGN_OR_RETURN(const std::unique_ptr<policy::Review> draft, editor->Draft());
  const auto& callers = draft->policy().callers;
  const auto lists = [&](const auto& rule) {
    return AnyGlobMatches(rule.profiles, request.profile);
  };
  if (callers && absl::c_none_of(*callers, lists)) {
    Complain(absl::StrCat("nobody may use it yet. Add ", Quoted(request.profile),
                          " to `profiles` in the policy's [[callers]]."));
  }
  ASSIGN_OR_RETURN(PolicyEditor::Outcome outcome, editor->Save());
  return SavedAgent{std::move(outcome), has_key,
                    draft->policy().profiles.at(request.profile).workspace.roots};
}

// The script runs confined, as any command of the profile, and with no workspace.
absl::Status PrepareHome(const GlobalOptions& options, const std::string& profile,
                         const std::string& script) {
  BrokerAccess access;
  ASSIGN_OR_RETURN(const Client client, access.Connect(options));
  ASSIGN_OR_RETURN(const Output output, client.Run({.profile = profile,
                                                    .argv = {"sh", "-c", script},
                                                    .no_workspace = true,
                                                    .output = Stdio::kNull,
                                                    .error = Stdio::kNull,
                                                    .timeout = kSetUpTimeout,
                                                    .labels = {{"init", "true"}}}));
  return output.exit.success() ? absl::OkStatus() : absl::UnknownError("it failed.");
}

absl::Status AddAgent(const Arguments& arguments, const Agent& agent) {
  const InitFlags& flags = arguments.init;
  AgentRequest request = {.profile = flags.name.value_or(agent.name),
                          .own_account = flags.name.has_value()};
  if (!policy::IsProfileName(request.profile)) {
    return absl::InvalidArgumentError(
        Quoted(request.profile) +
        " is no name for a profile. Use at most 64 letters, digits, dots, hyphens and underscores, "
        "and start with a letter or digit.");
  }
  ASSIGN_OR_RETURN(const std::string path, PolicyInUse(arguments));
  ASSIGN_OR_RETURN(request.root, ChooseRoot(path));
  request.main_checkout = MainCheckout(request.root, path);
  ASSIGN_OR_RETURN(const SavedAgent saved, SaveAgent(arguments, path, agent, request));
  Report(saved.outcome.report);
  RETURN_IF_ERROR(saved.outcome.reload);

  const auto run_line = [&](absl::string_view options, absl::string_view command) {
    return RunLine(arguments, path, absl::StrCat(request.profile, options, " -- ", command));
  };
  if (!agent.set_up.empty()) {
    const std::string script = saved.has_key && !agent.set_up_key.empty()
                                   ? agent.set_up_key + " && " + agent.set_up
                                   : agent.set_up;
    if (const absl::Status prepared = PrepareHome(arguments.global, request.profile, script);
        !prepared.ok()) {
      Complain(absl::StrCat("cannot set ", agent.name, " up: ", prepared.message(),
                            " Run init again, or:\n", run_line("", "sh -c '" + script + "'")));
    }
  }
  if (!saved.has_key) {
    const int port = agent.login.port;
    Report("To log in:\n" +
           run_line(port == 0 ? "" : absl::StrCat(" --publish ", port), agent.login.command));
  }
  Report(absl::StrCat("In a project at or below ", Printable(absl::StrJoin(saved.roots, " or ")),
                      ", run:\n", run_line("", agent.name)));
  return absl::OkStatus();
}

}  // namespace

int InitCommand(const Arguments& arguments) {
  absl::Status status = CheckNotInSandbox();
  if (status.ok()) {
    const Agent* agent = AgentNamed(arguments.operand);
    status = agent == nullptr ? WriteFirstPolicy(arguments) : AddAgent(arguments, *agent);
  }
  return status.ok() ? 0 : CouldNotRun(status);
}

}  // namespace spawnd::cli
