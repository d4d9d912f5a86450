#include "policy/plan/agent.h"

#include "base/paths.h"
#include "base/status.h"

namespace spawnd::policy {
namespace {

absl::StatusOr<std::string> KnownHosts(const Access& access, const Guard& guard) {
  constexpr char kKey[] = "ssh_agent.known_hosts";
  Strings files = access.profile.ssh_agent.known_hosts.value_or(Strings());
  if (!access.profile.ssh_agent.known_hosts && !access.worker.home.empty()) {
    std::string usual = JoinPath(access.worker.home, ".ssh/known_hosts");
    if (guard.host().Resolve(usual).is_file()) files.push_back(std::move(usual));
  }
  std::string text;
  for (const std::string& path : files) {
    ASSIGN_OR_RETURN(const Resolved file, guard.Source(path, kKey));
    ASSIGN_OR_RETURN(const std::string content, guard.Read(file, kKey));
    absl::StrAppend(&text, content, content.empty() || content.ends_with('\n') ? "" : "\n");
  }
  return text;
}

}  // namespace

absl::StatusOr<AgentPlan> PlanAgent(const Access& access, const Guard& guard) {
  AgentPlan plan;
  if (access.profile.ssh_agent.mode == SshAgent::Mode::kOff) return plan;
  ASSIGN_OR_RETURN(plan.known_hosts, KnownHosts(access, guard));
  if (!plan.known_hosts.empty()) {
    plan.files.push_back(
        FileMount(JoinPath(access.home, ".ssh/known_hosts"), plan.known_hosts, 0600));
  }
  return plan;
}

}  // namespace spawnd::policy
