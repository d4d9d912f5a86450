#include "broker/secrets/secret_command.h"

#include <cstring>

#include "base/ipc/socket.h"
#include "broker/secrets/tether.h"

namespace spawnd::broker {
namespace {

constexpr absl::Duration kTimeLimit = absl::Seconds(30);

// Takes what is in the pipe now, and closes it at its end.
absl::Status Collect(UniqueFd& pipe, Secret& output) {
  char buffer[4096];
  while (pipe.valid()) {
    const ssize_t got = read(pipe.get(), buffer, sizeof(buffer));
    if (got < 0) return errno == EAGAIN ? absl::OkStatus() : ErrnoError("cannot be read");
    if (got == 0) pipe.Reset();
    output.Append(absl::string_view(buffer, got));
    explicit_bzero(buffer, got);
    if (output.size() > policy::kMaxVariableBytes) {
      return absl::OutOfRangeError("printed more than the limit of 128 KiB");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Secret> RunSecretCommand(const policy::SecretSource& secret,
                                        const policy::SpawnPlan& plan, const WaitContext& wait) {
  ASSIGN_OR_RETURN(auto pipe, MakePipe());
  RETURN_IF_ERROR(SetNonBlocking(pipe.first.get(), true));

  const policy::Caller& who = plan.access.caller;
  const Account& requester = plan.access.requester;
  // A nested spawn's requester is its parent's worker.
  const std::string caller =
      requester.uid == who.uid ? requester.name : LookUpAccount(who.uid, who.gid).name;
  // Standard error is dropped, because it may hold the secret too.
  ASSIGN_OR_RETURN(const std::unique_ptr<Tether> command,
                   Tether::Start({.argv = secret.command,
                                  .fds = {-1, pipe.second.get(), -1},
                                  .inherit_environment = true,
                                  .directory = secret.directory,
                                  .variables = {"SPAWND_PROFILE=" + plan.access.profile.name,
                                                "SPAWND_CALLER=" + caller,
                                                "SPAWND_WORKSPACE=" + plan.workspace.path()}},
                                 plan.sources.search_path));
  pipe.second.Reset();

  Secret output;
  for (const WaitContext limited = wait.Within(kTimeLimit); limited.Check().ok();) {
    pollfd fds[] = {{command->ended_fd(), POLLIN}, {pipe.first.get(), POLLIN}};
    const absl::Status waited = limited.Poll(fds);
    if (!waited.ok() && limited.Check().ok()) return waited;
    RETURN_IF_ERROR(Collect(pipe.first, output));
    // Its exit counts, not the pipe's end: a daemon that it started may keep the pipe.
    if (fds[0].revents != 0) {
      RETURN_IF_ERROR(command->Outcome());
      return output;
    }
  }
  if (wait.cancelled()) return absl::CancelledError("was interrupted");
  return absl::DeadlineExceededError("did not finish within the limit of 30 s");
}

}  // namespace spawnd::broker
