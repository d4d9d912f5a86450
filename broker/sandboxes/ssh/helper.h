#pragma once

#include "base/daemon/wait.h"
#include "base/ipc/process.h"
#include "broker/sandboxes/ssh/reports.h"
#include "policy/plan/plan.h"

namespace spawnd::broker::ssh {

// One run of spawnd-ssh: see helpers/ssh/ssh.proto. Destroying this kills it.
class SshHelper {
 public:
  // Adds what the plan says to `setup`. `fds` are those from MUX on.
  absl::Status Start(const policy::SpawnPlan& plan, remote::Setup setup, std::vector<int> fds);

  // Any other kind of report than `expected`, if that is given, is an error.
  absl::StatusOr<remote::Report> Receive(const WaitContext& wait,
                                         std::optional<remote::Report::KindCase> expected = {});
  int socket() const { return socket_.get(); }
  // Leaves the socket, which other threads may be using.
  void Kill() { process_.End(); }

 private:
  UniqueFd socket_;
  Process process_;
};

}  // namespace spawnd::broker::ssh
