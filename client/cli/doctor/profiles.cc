// Whether the caller's profiles can be used.

#include <sys/socket.h>

#include <algorithm>
#include <cstdlib>

#include "absl/algorithm/container.h"
#include "absl/strings/str_join.h"
#include "base/ipc/socket.h"
#include "base/status.h"
#include "client/cli/adopt/agents.h"
#include "client/cli/console.h"
#include "client/cli/doctor/checks.h"
#include "client/cli/run/grant_hint.h"
#include "client/cli/run/request.h"
#include "policy/model/commands.h"

namespace spawnd::cli::doctor {
namespace {

constexpr size_t kMaxSpawns = 32;
constexpr size_t kMaxNamesShown = 8;

using Names = std::vector<std::string>;

std::string List(const Names& names) {
  const size_t shown = std::min(names.size(), kMaxNamesShown);
  const std::string list = absl::StrJoin(names.begin(), names.begin() + shown, ", ");
  return shown == names.size() ? list : absl::StrCat(list, " and ", names.size() - shown, " more");
}

// One finding for all the profiles of which the same is true.
class Groups {
 public:
  void Add(const v1::Profile& profile, const Finding& finding) {
    auto group = absl::c_find_if(groups_, [&finding](const auto& other) {
      return other.first.message == finding.message && other.first.fix == finding.fix;
    });
    if (group == groups_.end()) group = groups_.insert(group, {finding, {}});
    group->second.push_back(profile.name());
  }

  void AppendTo(Findings& findings) const {
    for (const auto& [finding, names] : groups_) {
      findings.emplace_back(finding).message = List(names) + ": " + finding.message;
    }
  }

 private:
  std::vector<std::pair<Finding, Names>> groups_;
};

bool IsLocal(const v1::Profile& profile) { return profile.backend().type() == "local"; }

std::optional<Finding> CheckLimits(const v1::Profile& profile, const v1::BrokerStatus& broker) {
  if (!IsLocal(profile)) return std::nullopt;  // The broker's cgroups play no part.
  const v1::Profile::Limits& limits = profile.limits();
  // For any other worker, RLIMIT_NPROC does without a cgroup.
  const bool as_root = broker.uid() == 0 && !broker.system();
  const std::pair<std::string, bool> all[] = {{"memory", limits.memory_bytes() != 0},
                                              {"cpus", limits.cpus() != 0},
                                              {"processes", limits.processes() != 0 && as_root}};
  Names lacking;
  for (const auto& [name, is_set] : all) {
    if (is_set && !absl::c_linear_search(broker.enforceable_limits(), name)) {
      lacking.push_back("limits." + name);
    }
  }
  if (lacking.empty()) return std::nullopt;
  return Finding{Level::kProblem, "limits",
                 "refused, because the broker cannot enforce " + List(lacking),
                 broker.limits_problem()};
}

// It only connects: a request could make the agent ask its user something.
Finding CheckAgent(const v1::Profile& profile, const Patient& patient) {
  const char* own = getenv("SSH_AUTH_SOCK");
  const bool named = !profile.ssh_agent().socket().empty();
  const std::string path = named || own == nullptr ? profile.ssh_agent().socket() : own;
  const std::string fix = named ? "Start an agent there, or correct ssh_agent.socket."
                                : "Start one and set SSH_AUTH_SOCK: eval \"$(ssh-agent)\"; ssh-add";
  const bool own_broker = !patient.status.system() && patient.status.uid() == geteuid();
  if (!path.starts_with('/')) {
    if (patient.is_private() || !own_broker) {
      return {Level::kProblem, "ssh-agent", "no agent, because SSH_AUTH_SOCK names none", fix};
    }
    return {Level::kNote, "ssh-agent",
            "no agent unless the broker was started with one, because SSH_AUTH_SOCK names none",
            fix};
  }
  const absl::Status connected = ConnectUnix(path, SOCK_NONBLOCK).status();
  if (connected.ok()) return {Level::kOk, "ssh-agent", "an agent listens at " + path};
  if (named && !own_broker && absl::IsPermissionDenied(connected)) {
    return {Level::kNote, "ssh-agent", "not checked, because you may not reach " + path};
  }
  return {Level::kProblem, "ssh-agent", absl::StrCat("no agent: ", connected.message()), fix};
}

bool Allows(const v1::Profile& profile, const Names& argv) {
  if (profile.any_command()) return true;
  policy::Profile rules;
  rules.commands.emplace();
  for (const v1::Profile::CommandPattern& pattern : profile.commands()) {
    rules.commands->emplace_back(pattern.argv().begin(), pattern.argv().end());
  }
  return policy::CheckCommand(rules, argv).ok();
}

// A coding agent's profile is of no use unless that program starts.
Names TrialFor(const v1::Profile& profile) {
  const Agent* agent = AgentOfProfile(profile.name(), profile.description());
  if (agent == nullptr || !Allows(profile, {agent->name, "--version"})) return {"true"};
  return {agent->name, "--version"};
}

std::optional<Finding> ReasonToSkip(const v1::Profile& profile, size_t spawns) {
  const auto skip = [](absl::string_view why, const char* fix) {
    return Finding{Level::kNote, "profile", absl::StrCat("not tried, because ", why), fix};
  };
  const auto from_command = [](const v1::Profile::Secret& secret) {
    return secret.source().starts_with("command:");
  };
  constexpr char kNameIt[] = "To try one, run spawnctl doctor -p PROFILE.";
  if (!Allows(profile, TrialFor(profile))) return skip("`commands` does not allow `true`", "");
  if (absl::c_any_of(profile.secrets(), from_command) || profile.has_aws()) {
    return skip("a secret comes from a command, which may prompt", kNameIt);
  }
  if (profile.ask()) return skip("each spawn needs approval", kNameIt);
  if (profile.backend().type() == "ssh") return skip("it logs in to another machine", kNameIt);
  if (spawns < kMaxSpawns) return std::nullopt;
  return skip(absl::StrCat("only ", kMaxSpawns, " are tried unasked"), kNameIt);
}

std::string FixForAgent(const v1::Profile& profile, const Names& argv) {
  const std::string hint = GrantHint(argv, profile);
  return absl::StrCat("To see its error, run spawnctl run -p ", profile.name(), " -- ",
                      absl::StrJoin(argv, " "), hint.empty() ? "" : "\nIt may be that ", hint);
}

// The worker's output is never shown: it holds the profile's secrets.
Finding TrySpawn(const v1::Profile& profile, const Client& client) {
  const Names argv = TrialFor(profile);
  const std::string shown = absl::StrJoin(argv, " ");
  Command command = TrialCommand(profile.name(), argv);
  command.output = command.error = Stdio::kNull;
  if (profile.ask())
    command.on_waiting = [](const v1::Approval& asked) {
      Complain("waiting for: spawnctl approve " + asked.id());
    };
  for (const v1::Profile::Secret& secret : profile.secrets()) {
    if (secret.from_caller()) command.env[secret.name()] = "made-up-for-the-trial";
  }
  OfferVariables(profile, command);
  const absl::StatusOr<Output> output = client.Run(command);
  if (argv.size() > 1 && RefusalReason(output.status()).starts_with("COMMAND_NOT_")) {
    return {Level::kProblem, "profile", std::string(output.status().message()),
            FixForAgent(profile, argv)};
  }
  const std::string fix = "Correct the profile; spawnctl describe shows its settings.";
  if (!output.ok()) return ProblemFrom("profile", output.status(), fix);
  const Exit& exit = output->exit;
  const v1::Backend& backend = profile.backend();
  const std::string where =
      IsLocal(profile) ? "" : absl::StrCat(" on ", backend.type(), " ", backend.target());
  if (exit.success()) return {Level::kOk, "profile", absl::StrCat("ran `", shown, "`", where)};
  Finding problem = {
      Level::kProblem, "profile",
      exit.exit_code ? absl::StrCat("`", shown, "` exited with ", *exit.exit_code)
                     : absl::StrCat("`", shown, "` was killed by signal ", exit.signal.value_or(0)),
      IsLocal(profile)
          ? "Check the profile's syscalls.deny, limits and env.path."
          : absl::StrCat("Check the profile's limits, and that `", shown, "` works", where, ".")};
  if (argv.size() > 1) problem.fix = FixForAgent(profile, argv);
  return problem;
}

}  // namespace

bool CheckProfiles(const Patient& patient, const Profiles& profiles, bool named,
                   Findings& findings) {
  if (profiles.empty()) {
    findings.push_back({Level::kNote, "profile", "there is none that you may use",
                        "Add one to the policy, or have its owner grant you one in [[callers]]."});
  }
  Groups trials;
  Groups agents;
  size_t spawns = 0;
  bool any_ran = false;
  for (const v1::Profile& profile : profiles) {
    // In a sandbox, the agent's path on the host means nothing.
    if (profile.ssh_agent().mode() != "off" && !InSandbox()) {
      agents.Add(profile, CheckAgent(profile, patient));
    }
    std::optional<Finding> finding = CheckLimits(profile, patient.status);
    if (!finding && !named) finding = ReasonToSkip(profile, spawns);
    if (!finding) {
      finding = TrySpawn(profile, patient.client);
      ++spawns;
    }
    any_ran = any_ran || (IsLocal(profile) && finding->level == Level::kOk);
    trials.Add(profile, *finding);
  }
  trials.AppendTo(findings);
  agents.AppendTo(findings);
  return any_ran;
}

}  // namespace spawnd::cli::doctor
