#include "broker/sandboxes/ssh/helper.h"

#include "base/daemon/programs.h"
#include "base/ipc/socket.h"
#include "policy/plan/backends/backend.h"

namespace spawnd::broker::ssh {

absl::Status SshHelper::Start(const policy::SpawnPlan& plan, remote::Setup setup,
                              std::vector<int> fds) {
  const policy::Profile& profile = plan.access.profile;
  setup.set_profile(profile.name);
  setup.set_target(policy::BackendTarget(plan.access));
  setup.set_host(profile.backend.host);
  setup.set_port(profile.backend.port);
  setup.set_agent(profile.ssh_agent.mode != policy::SshAgent::Mode::kOff);
  setup.set_named_sandbox(!plan.sandbox.empty());
  setup.mutable_unset()->Assign(profile.env.unset.begin(), profile.env.unset.end());

  ASSIGN_OR_RETURN(const std::string program, ProgramPath("spawnd-ssh"));
  ASSIGN_OR_RETURN(auto sockets, SocketPair());
  socket_ = std::move(sockets.first);
  RETURN_IF_ERROR(SetNonBlocking(socket(), true));
  RETURN_IF_ERROR(SendMessage(socket(), setup));
  fds.insert(fds.begin(), {-1, -1, -1, sockets.second.get()});
  fds.resize(remote::Fd_ARRAYSIZE, -1);
  ASSIGN_OR_RETURN(process_, StartProgram({.argv = {program}, .fds = fds}));
  return absl::OkStatus();
}

absl::StatusOr<remote::Report> SshHelper::Receive(
    const WaitContext& wait, std::optional<remote::Report::KindCase> expected) {
  pollfd ready[] = {{socket(), POLLIN}};
  // A helper that floods the socket must not outlast the deadline.
  RETURN_IF_ERROR(wait.Check());
  RETURN_IF_ERROR(wait.Poll(ready));
  ASSIGN_OR_RETURN(remote::Report report, ReceiveSshReport(socket()));
  if (!expected || report.kind_case() == *expected) return report;
  return absl::DataLossError("its helper spawnd-ssh sent a report out of turn");
}

}  // namespace spawnd::broker::ssh
