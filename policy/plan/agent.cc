#include "policy/plan/agent.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "absl/strings/str_split.h"
#include "base/paths.h"
#include "base/refusal.h"
#include "base/ssh/key.h"
#include "base/status.h"
#include "base/text.h"

namespace spawnd::policy {
namespace {

absl::StatusOr<std::string> KnownHosts(const Access& access, const PathChecker& checker,
                                       Strings& inputs) {
  constexpr char kKey[] = "ssh_agent.known_hosts";
  Strings files = access.profile.ssh_agent.known_hosts.value_or(Strings());
  if (!access.profile.ssh_agent.known_hosts && !access.worker.home.empty()) {
    std::string usual = JoinPath(access.worker.home, ".ssh/known_hosts");
    if (checker.host().Resolve(usual).is_file()) files.push_back(std::move(usual));
  }
  if (access.profile.ssh_agent.hosts) inputs.insert(inputs.end(), files.begin(), files.end());
  std::string text;
  for (const std::string& path : files) {
    ASSIGN_OR_RETURN(const Resolved file, checker.Source(path, kKey));
    ASSIGN_OR_RETURN(const std::string content, checker.Read(file, kKey));
    absl::StrAppend(&text, content, content.empty() || content.ends_with('\n') ? "" : "\n");
  }
  return text;
}

// Adds the keys in `text` to `keys`, and returns their lines. Nothing if any other line is there.
std::string PublicLines(absl::string_view text, Strings& keys) {
  std::string lines;
  for (absl::string_view line : absl::StrSplit(text, '\n', absl::SkipWhitespace())) {
    line = absl::StripAsciiWhitespace(line);
    if (line.front() == '#') continue;
    const std::optional<SshKey> key = ParseKeyLine(line);
    if (!key) return "";
    keys.push_back(key->plain);
    absl::StrAppend(&lines, line, "\n");
  }
  return lines;
}

absl::Status AddKeyFile(const std::string& path, const Access& access, const PathChecker& checker,
                        AgentPlan& plan) {
  constexpr char kKey[] = "ssh_agent.keys";
  const auto refuse = [&](absl::string_view why) {
    return Refuse(reason::kSourceUnavailable, checker.who(), " cannot use ", Printable(path), " (",
                  kKey, "): ", why);
  };
  ASSIGN_OR_RETURN(const Resolved file, checker.Source(path, kKey));
  ASSIGN_OR_RETURN(std::string text, checker.Read(file, kKey));
  const bool is_private = absl::StrContains(text, "PRIVATE KEY-----");
  std::string lines = is_private ? "" : PublicLines(text, plan.keys);
  explicit_bzero(text.data(), text.size());
  if (is_private) return refuse("it holds a private key. Name the public one, which ends in .pub.");
  if (lines.empty()) {
    return refuse("it is not an OpenSSH public key. Name a .pub file, or give a fingerprint.");
  }
  Mount copy = FileMount(JoinPath(access.home, ".ssh/" + Basename(path)), std::move(lines), 0600);
  const auto same = std::find_if(plan.files.begin(), plan.files.end(),
                                 [&](const Mount& other) { return other.target == copy.target; });
  if (same == plan.files.end()) {
    plan.files.push_back(std::move(copy));
  } else if (same->content != copy.content) {
    return refuse("another file takes its name in the worker's ~/.ssh. Rename one of them.");
  }
  return absl::OkStatus();
}

}  // namespace

bool OnlyAddsHosts(const AgentPlan& old, const AgentPlan& now) {
  if (old.known_hosts == now.known_hosts) return true;
  using Lines = std::set<absl::string_view>;
  Lines gone = absl::StrSplit(old.known_hosts, '\n', absl::SkipWhitespace());
  for (const absl::string_view line : Lines(absl::StrSplit(now.known_hosts, '\n'))) {
    if (gone.erase(line) == 0 && absl::StrContains(line, "@revoked")) return false;
  }
  return gone.empty();
}

absl::StatusOr<AgentPlan> PlanAgent(const Access& access, const PathChecker& checker) {
  AgentPlan plan;
  if (access.profile.ssh_agent.mode == SshAgent::Mode::kOff) return plan;
  plan.inputs = access.profile.ssh_agent.key_files;
  ASSIGN_OR_RETURN(plan.known_hosts, KnownHosts(access, checker, plan.inputs));
  if (!plan.known_hosts.empty()) {
    plan.files.push_back(
        FileMount(JoinPath(access.home, ".ssh/known_hosts"), plan.known_hosts, 0600));
  }
  for (const std::string& path : access.profile.ssh_agent.key_files) {
    RETURN_IF_ERROR(AddKeyFile(path, access, checker, plan));
  }
  return plan;
}

}  // namespace spawnd::policy
