#include "client/cli/broker_access.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/ipc/socket.h"
#include "base/paths.h"
#include "base/places.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/commands.h"
#include "client/cli/console.h"
#include "client/cli/control_socket.h"
#include "spawnd/v1/broker.pb.h"

namespace spawnd::cli {
namespace {

// Only a policy that is plainly absent gives way to the built-in one. A dangling link, at any step
// of its path, is a policy that has gone missing.
absl::StatusOr<bool> HasDefaultPolicy() {
  const std::string policy = UserPlaces().policy;
  if (policy.empty()) return false;
  struct stat info;
  std::string path = policy;
  for (; lstat(path.c_str(), &info) != 0; path = Dirname(path)) {
    if (errno != ENOENT && errno != ENOTDIR) return ErrnoError("cannot read the policy ", policy);
  }
  if (stat(path.c_str(), &info) != 0) {
    return absl::FailedPreconditionError(absl::StrCat(
        "cannot read the policy ", policy, ": the link ", path, " is broken. Mend or remove it."));
  }
  return path == policy;
}

absl::Status AddPathFlag(std::vector<std::string>& argv, const char* flag,
                         const std::string& path) {
  if (path.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::string absolute, AbsolutePath(path));
  argv.insert(argv.end(), {flag, absolute});
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Client> ConnectToRunning(const GlobalOptions& options) {
  return options.socket.empty() ? Client::Connect() : Client::Connect(options.socket);
}

absl::Status FollowNamedSocket(Arguments& arguments) {
  GlobalOptions& global = arguments.global;
  const auto command = arguments.command;
  const bool reads_log =
      command == AuditTailCommand || command == AuditQueryCommand ||
      command == AuditVerifyCommand || arguments.policy.at ||
      (command == PolicyWhoCanCommand && (arguments.audit.since || arguments.audit.until));
  const bool reads_policy = command == PolicyExplainCommand || command == PolicyWhoCanCommand ||
                            ((command == PolicyCheckCommand || command == PolicyReportCommand) &&
                             arguments.operand.empty());
  const char* variable = getenv("SPAWND_SOCKET");
  const bool named = !global.socket.empty() || (variable != nullptr && variable[0] != '\0');
  const bool wanted =
      reads_log ? global.state_dir.empty() && arguments.audit.directories.empty() : reads_policy;
  if (!named || !wanted || !global.policy.empty() || arguments.review.system ||
      arguments.review.offline) {
    return absl::OkStatus();
  }
  const absl::StatusOr<Client> client = ConnectToRunning(global);
  const absl::StatusOr<v1::ListResponse> list = client.ok() ? client->List() : client.status();
  if (!list.ok()) {
    return absl::Status(list.status().code(),
                        absl::StrCat(list.status().message(), " With no broker, give ",
                                     reads_log ? "--state-dir." : "--policy."));
  }
  if (global.state_dir.empty()) global.state_dir = list->broker().state_dir();
  if (reads_log) return absl::OkStatus();
  if (list->broker().policy_changed()) {
    Complain("the broker has not loaded this policy as it is now. See `spawnctl reload`.");
  }
  global.policy = list->broker().policy_path();
  arguments.review.system = list->broker().system();
  return absl::OkStatus();
}

absl::StatusOr<std::string> PrivatePolicyPath(const GlobalOptions& options) {
  if (!options.policy.empty()) return AbsolutePath(options.policy);
  ASSIGN_OR_RETURN(const bool has_policy, HasDefaultPolicy());
  return has_policy ? UserPlaces().policy : "";
}

absl::StatusOr<Client> BrokerAccess::Connect(const GlobalOptions& options) {
  if (options.policy.empty()) {
    absl::StatusOr<Client> client = ConnectToRunning(options);
    if (!absl::IsNotFound(client.status())) return client;
  }
  ASSIGN_OR_RETURN(const std::string policy, PrivatePolicyPath(options));
  return ConnectToPrivate(options, policy.empty());
}

absl::StatusOr<Client> BrokerAccess::ConnectToPrivate(const GlobalOptions& options, bool builtin) {
  builtin_ = builtin;
  absl::StatusOr<Client> client = StartPrivate(options);
  if (client.ok()) return client;
  const int status = Stop();
  if (status <= 0) return client;
  if (WIFEXITED(status)) return absl::UnavailableError("");  // It has said why.
  return absl::UnavailableError(
      absl::StrCat("the private broker was killed by signal ", WTERMSIG(status)));
}

absl::StatusOr<Client> BrokerAccess::StartPrivate(const GlobalOptions& options) {
  const absl::StatusOr<std::string> program = FindProgram("spawnd");
  if (!program.ok() && getenv("SPAWND_PROFILE") != nullptr) {
    return absl::FailedPreconditionError(
        "inside a sandbox, spawnctl can use only the broker that made it. Leave out --policy, and "
        "give this profile may_spawn.");
  }
  RETURN_IF_ERROR(program.status());
  std::vector<std::string> argv = {*program, "--private"};
  if (builtin_) argv.emplace_back("--builtin");
  RETURN_IF_ERROR(AddPathFlag(argv, "--policy", options.policy));
  RETURN_IF_ERROR(AddPathFlag(argv, "--state-dir", options.state_dir));

  ASSIGN_OR_RETURN(auto calls, SocketPair());
  ASSIGN_OR_RETURN(auto channel, SocketPair());
  {
    // The broker's ends close here, so that its exit is seen.
    // Before the broker reads its policy, so that no reload can fall between the two.
    absl::StatusOr<ControlSocket> control =
        builtin_ ? ControlSocket() : ListenForControl(options.state_dir);
    if (!control.ok()) {
      WriteFully(
          error_fd_,
          absl::StrCat("spawnctl: `spawnctl reload` will not reach this command: ",
                       Printable(control.status().message()), ". Try another --state-dir.\n"));
      control = ControlSocket();
    }
    if (control->listener.valid()) argv.emplace_back("--control");
    const UniqueFd its_calls = std::move(calls.second);
    const UniqueFd its_channel = std::move(channel.second);
    int ends[2];
    RETURN_IF_ERROR(Check(pipe2(ends, O_CLOEXEC), "cannot create a pipe"));
    const UniqueFd its_lifeline(ends[0]);
    const std::lock_guard lock(mutex_);
    lifeline_.Reset(ends[1]);
    control_path_ = control->path;
    ASSIGN_OR_RETURN(process_,
                     Process::Start({.argv = argv,
                                     .fds = {its_lifeline.get(), -1, error_fd_, its_calls.get(),
                                             its_channel.get(), control->listener.get()},
                                     .inherit_environment = true}));
  }
  return Client::FromSockets(std::move(calls.first), std::move(channel.first));
}

int BrokerAccess::Stop() {
  const std::lock_guard lock(mutex_);
  // First, so that `ps` and `reload` pass over a broker that is ending.
  if (!control_path_.empty()) unlink(std::exchange(control_path_, "").c_str());
  lifeline_.Reset();
  return process_.Wait();
}

}  // namespace spawnd::cli
