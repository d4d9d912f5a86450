#include "policy/review/findings.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "policy/model/credentials.h"
#include "policy/review/checks/checks.h"

namespace spawnd::policy {
namespace {

constexpr char kAsSaid[] = "Correct it as the message says.";

constexpr Rule kRules[] = {
    {"invalid-policy", Level::kError, "The policy does not load", kAsSaid},
    {"invalid-ceiling", Level::kError, "The ceiling cannot be used", kAsSaid},
    {"above-ceiling", Level::kError, "A profile or its broker exceeds the ceiling",
     "Narrow the profile, or ask the machine's administrator to raise the ceiling."},
    {"invalid-env-file", Level::kError, "An env file cannot be parsed", kAsSaid},
    {"untrusted-source", Level::kError, "Someone but root can change a system broker's source",
     kAsSaid},
    {"unenforceable-key", Level::kError, "A backend cannot enforce a key", kAsSaid},
    {"refused-profile", Level::kError, "Every spawn of a profile would be refused", kAsSaid},
    {"invalid-accept", Level::kError, "A key of accept names no risk", kAsSaid},
    {"writes-one-file", Level::kError, "A write grant names a file, which cannot be replaced",
     kAsSaid},
    {"spawns-any-command", Level::kHigh,
     "A profile can run anything under one with other credentials",
     "Give the other profile `commands` that start no shell or interpreter, or take it out of "
     "may_spawn."},
    {"runs-callers-files", Level::kHigh,
     "Fixed commands hold a credential's value among files that their caller writes",
     "Give the secret `hosts`, so that the commands get only a placeholder, or give the profile no "
     "workspace and no grant that its caller can write."},
    {"local-account", Level::kHigh, "A profile logs in to the broker's own machine",
     "Use the local backend, or an account that neither owns nor may call the broker."},
    {"approves-itself", Level::kHigh, "A worker can give the approval that it needs",
     "Take that way out of the sandbox away, or use a system broker, and approvers whose accounts "
     "no worker can use."},
    {"secret-to-strangers", Level::kHigh, "A placeholder is swapped for hosts that anyone can have",
     "Name the secret's hosts in full."},
    {"control-port", Level::kHigh, "A profile reaches a service that runs programs",
     "Remove the port. If something else listens there, accept this finding."},
    {"writes-program-path", Level::kHigh,
     "A profile can write in the PATH of one with other credentials",
     "Keep the directories of env.path where no profile can write."},
    {"shared-remote-account", Level::kHigh,
     "Profiles with different credentials share a remote account",
     "Give each profile a backend.user of its own."},
    {"writes-host-code", Level::kHigh, "A profile can write what the host runs",
     "Grant it read-only, grant a narrower path, or copy it with filesystem.home_files."},
    {"unguarded-git", Level::kHigh, "A worker's git hooks and settings reach the host",
     "Remove git.guard = false, or set workspace.writable = false."},
    {"literal-credential", Level::kHigh, "The policy's text holds a credential",
     "Move it to `secrets` or an env file, and replace it if others have read the policy."},
    {"writes-shared-grant", Level::kMedium,
     "A profile can write what one with other credentials is granted",
     "Give each profile a directory of its own, or let neither write there."},
    {"interpreter-in-commands", Level::kMedium, "A pattern of commands lets a caller run anything",
     "Name the script and its arguments in full, or list the programs that it would run."},
    {"agent-any-host", Level::kMedium, "The ssh-agent signs logins to any host",
     R"(Use ssh_agent.mode = "filter", with `keys` and `hosts`.)"},
    {"secret-with-host-network", Level::kMedium, "A worker can send a credential anywhere",
     R"(Use network.mode = "proxy", and list the hosts in network.allow.)"},
    {"any-host", Level::kMedium, "The proxy reaches any host",
     "List the hosts that it needs in network.allow. `spawnctl audit query --event connect` shows "
     "those that it has used."},
    {"public-suffix", Level::kMedium, "The proxy reaches names that anyone can get",
     "List the hosts in full, or put the wildcard below a domain that one owner has."},
    {"credential-variable", Level::kMedium, "A credential comes from the broker or the caller",
     "Give it in `secrets`, which also take from_caller, or an env file; or list narrower names."},
    {"loader-variable", Level::kMedium, "The broker or the caller decides what code is loaded",
     "Give it a fixed value in env.set, or list narrower names."},
    {"loose-secret-file", Level::kMedium, "Other users can read or change a secret's file",
     "Run `chmod go-rw` on it."},
    {"env-file-in-workspace", Level::kMedium, "A worker can read all of its env file",
     "Move the file out of workspace.roots, such as beside the policy."},
    {"nested-uncovers", Level::kMedium, "With @nested, hide and read_only do not last",
     "Take @nested out of syscalls.allow, or move those paths out of what the worker can write."},
    {"unexpanded-tilde", Level::kMedium,
     R"(A value in env.set starts with "~", which stays as it is)",
     "Write the path in full, as the message says."},
    {"nothing-to-approve", Level::kMedium, "A profile has approvers, but asks them nothing",
     "Add `ask = true`, or the hosts or requests to ask for, or remove `approvers`."},
    {"nobody-can-approve", Level::kMedium, "A profile's only approver is its only caller",
     "Name another user, or a group that has one, in `approvers`."},
    {"ask-without-rules", Level::kLow, "Whatever a secret's ask does not list passes unasked",
     "List what needs no approval in the secret's `requests` or `git`. The rest is then refused."},
    {"shared-workspace", Level::kLow,
     "A profile may share projects with one that has other credentials",
     "Take it out of the other's workspace.shared_with, give them separate workspace.roots, or set "
     "workspace.writable = false."},
    {"published-to-all", Level::kLow, "Any user of the machine can reach a worker with credentials",
     "Remove network.publish_to, so that its ports serve only their caller."},
    {"upstream-credentials", Level::kLow, "The policy's text holds a proxy's password",
     "Use a proxy that needs none, or keep the policy unreadable and out of version control."},
    {"invisible-file", Level::kLow, "A variable names a file that the sandbox cannot see",
     "Grant the file in filesystem.read, or leave the variable out."},
    {"missing-source", Level::kLow, "A file that the policy names is missing here",
     "Create it, or correct the path. On another machine than the broker's, add --offline."},
    {"missing-variable", Level::kLow, "The env files here lack a required variable",
     "Set it there, or take it out of env.require."},
    {"repeated-variable", Level::kLow, "An env file sets one name twice",
     "Remove one of the two lines."},
    {"unmatched-pattern", Level::kLow, "A pattern matches no profile",
     "Correct or remove it: it will grant any profile that takes such a name later."},
};

// The checks name only ids of the table, and the tests raise each.
const Rule& RuleFor(absl::string_view id) {
  const Rule* rule = FindRule(id);
  if (rule == nullptr) abort();
  return *rule;
}

Finding FromProblem(const Rule& rule, const Problem& problem) {
  return {.id = rule.id,
          .level = rule.level,
          .file = problem.file,
          .line = problem.line,
          .column = problem.column,
          .message = problem.message,
          .fix = rule.fix};
}

}  // namespace

const char* NameOf(Level level) {
  constexpr const char* kNames[] = {"low", "medium", "high", "error"};
  return kNames[static_cast<int>(level)];
}

absl::Span<const Rule> Rules() { return kRules; }

const Rule* FindRule(absl::string_view id) {
  const Rule* found = absl::c_find_if(kRules, [id](const Rule& rule) { return id == rule.id; });
  return found == std::end(kRules) ? nullptr : found;
}

std::string Who(const Profile& profile) { return "profile " + Quoted(profile.name); }

void Findings::Add(absl::string_view id, const Profile& profile, const std::string& key,
                   const std::string& subject, std::string message) {
  // Its heirs are judged with what they keep of it. These three are faults of the text itself.
  if (IsIdle(profile) && id != "invalid-accept" && id != "literal-credential" &&
      id != "upstream-credentials") {
    return;
  }
  const Rule& rule = RuleFor(id);
  keys_.try_emplace({rule.id, profile.name}, key);
  const Origins::Place place = review_.PlaceOf(profile, key);
  Finding finding =
      FromProblem(rule, {place.file, place.line, place.line == 0 ? 0 : 1, std::move(message)});
  finding.profile = profile.name;
  if (const auto why = profile.accept.find(rule.id);
      why != profile.accept.end() && rule.level != Level::kError) {
    finding.accepted = HoldsToken(why->second) ? kBlank : why->second;
  }
  const auto [entry, is_new] =
      shared_.try_emplace({&rule, place.profile, place.line, subject, finding.accepted.has_value()},
                          Shared{.index = found_.size(), .latest = profile.name});
  Shared& shared = entry->second;
  if (is_new) {
    found_.push_back(std::move(finding));
  } else if (std::exchange(shared.latest, profile.name) != profile.name) {
    ++shared.others;
    if (place.profile == profile.name) found_[shared.index] = std::move(finding);
  }
}

void Findings::Add(absl::string_view id, const Problem& problem) {
  found_.push_back(FromProblem(RuleFor(id), problem));
}

const std::string* Findings::KeyOf(const std::string& id, const Profile& profile) const {
  const auto found = keys_.find({id, profile.name});
  return found == keys_.end() ? nullptr : &found->second;
}

std::vector<Finding> Findings::Ranked() && {
  for (const auto& [key, shared] : shared_) {
    if (shared.others == 0) continue;
    absl::StrAppend(&found_[shared.index].message, " This line does the same for ", shared.others,
                    shared.others == 1 ? " other profile." : " other profiles.");
  }
  absl::c_stable_sort(found_, [](const Finding& a, const Finding& b) {
    return std::tie(b.level, a.file, a.line) < std::tie(a.level, b.file, b.line);
  });
  return std::move(found_);
}

std::vector<Finding> FindRisks(const Review& review, const Reach& reach) {
  const Roles roles = RolesOf(review, reach);
  Findings findings(review, roles.idle);
  CheckSources(review, findings);
  CheckAgainstCeiling(review, findings);
  CheckEnvFiles(review, findings);
  CheckRoutes(review, reach, roles, findings);
  CheckNetworks(review, findings);
  CheckProfiles(review, reach, findings);
  CheckNamedFiles(review, findings);
  CheckApprovals(review, reach, findings);
  return std::move(findings).Ranked();
}

Finding InvalidPolicy(const Problem& problem) {
  return FromProblem(RuleFor("invalid-policy"), problem);
}

}  // namespace spawnd::policy
