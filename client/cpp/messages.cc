#include "client/cpp/messages.h"

#include <algorithm>
#include <cstdlib>

#include "base/places.h"
#include "base/refusal.h"
#include "base/status.h"
#include "base/text.h"
#include "proto/constants.h"

namespace spawnd::client {
namespace {

v1::Stdio::Mode ToMode(Stdio stdio) {
  switch (stdio) {
    case Stdio::kNull:
      return v1::Stdio::MODE_NULL;
    case Stdio::kPipe:
      return v1::Stdio::MODE_PIPE;
    case Stdio::kTerminal:
      return v1::Stdio::MODE_TERMINAL;
    case Stdio::kStdout:
      return v1::Stdio::MODE_STDOUT;
    case Stdio::kDefault:
      break;
  }
  return v1::Stdio::MODE_UNSPECIFIED;
}

absl::Status SetStdio(const Command& command, v1::Stdio& stdio) {
  stdio.set_input(ToMode(command.input));
  stdio.set_output(ToMode(command.output));
  stdio.set_error(ToMode(command.error));
  for (const int fd : command.extra_fds) stdio.add_extra_fds(fd);
  if (!command.terminal) return absl::OkStatus();
  RETURN_IF_ERROR(CheckText("TERM", command.terminal->term));
  stdio.mutable_terminal()->set_rows(command.terminal->rows);
  stdio.mutable_terminal()->set_columns(command.terminal->columns);
  stdio.mutable_terminal()->set_term(command.terminal->term);
  return absl::OkStatus();
}

absl::StatusOr<std::string> AbsoluteOrEmpty(const std::string& path) {
  return path.empty() ? path : AbsolutePath(path);
}

absl::Status SetDirectories(const Command& command, v1::Command& message) {
  if (command.no_workspace && !command.cwd.empty() && !command.cwd.starts_with('/')) {
    return absl::InvalidArgumentError(
        "with no workspace, the working directory is the sandbox's. Give an absolute path.");
  }
  ASSIGN_OR_RETURN(const std::string cwd, AbsoluteOrEmpty(command.cwd));
  ASSIGN_OR_RETURN(const std::string workspace, AbsoluteOrEmpty(command.workspace));
  // A process whose directory was removed has none to offer.
  const std::string own = command.caller_cwd ? *command.caller_cwd : AbsolutePath("").value_or("");
  *(IsUtf8(cwd) ? message.mutable_cwd() : message.mutable_raw()->mutable_cwd()) = cwd;
  *(IsUtf8(workspace) ? message.mutable_workspace() : message.mutable_raw()->mutable_workspace()) =
      workspace;
  *(IsUtf8(own) ? message.mutable_caller_cwd() : message.mutable_raw()->mutable_caller_cwd()) = own;
  message.set_no_workspace(command.no_workspace);
  for (const AddedDirectory& one : command.add_dirs) {
    v1::AddedDirectory& added = *message.add_add_dirs();
    ASSIGN_OR_RETURN(*added.mutable_path(), AbsoluteOrEmpty(one.path));
    added.set_read_only(one.read_only);
  }
  return absl::OkStatus();
}

absl::Status SetRestriction(const Restriction& only, v1::Command& message) {
  // An older broker refuses the field, even an empty one.
  if (only.read_only) message.mutable_restrict()->set_read_only(true);
  if (only.no_network) message.mutable_restrict()->set_no_network(true);
  if (only.no_agent) message.mutable_restrict()->set_no_agent(true);
  const auto set = [](const std::vector<std::string>& names, v1::Restriction::Names* out) {
    out->mutable_names()->Add(names.begin(), names.end());
    return std::all_of(names.begin(), names.end(), IsUtf8);
  };
  if ((only.only_hosts &&
       !set(*only.only_hosts, message.mutable_restrict()->mutable_only_hosts())) ||
      (only.only_secrets &&
       !set(*only.only_secrets, message.mutable_restrict()->mutable_only_secrets()))) {
    return Refuse(reason::kInvalidRequest, "the name of a host or secret must be UTF-8");
  }
  return absl::OkStatus();
}

// Most profiles have no use for it, so an unusable one must not fail the request.
std::string OwnAgentSocket() {
  const char* path = getenv("SSH_AUTH_SOCK");
  return path != nullptr && path[0] == '/' && IsUtf8(path) ? path : "";
}

void SetDuration(absl::Duration duration, google::protobuf::Duration& message) {
  const absl::Duration longest = absl::Hours(24 * 365 * 100);
  absl::Duration rest;
  message.set_seconds(
      absl::IDivDuration(std::clamp(duration, -longest, longest), absl::Seconds(1), &rest));
  message.set_nanos(absl::ToInt64Nanoseconds(rest));
}

absl::Duration ToDuration(const google::protobuf::Duration& message) {
  return absl::Seconds(message.seconds()) + absl::Nanoseconds(message.nanos());
}

Exit::Cause ToCause(v1::Exited::Cause cause) {
  switch (cause) {
    case v1::Exited::CAUSE_FINISHED:
      return Exit::Cause::kFinished;
    case v1::Exited::CAUSE_TIMEOUT:
      return Exit::Cause::kTimeout;
    case v1::Exited::CAUSE_CANCELLED:
      return Exit::Cause::kCancelled;
    case v1::Exited::CAUSE_SHUTDOWN:
      return Exit::Cause::kShutdown;
    case v1::Exited::CAUSE_SANDBOX_LOST:
      return Exit::Cause::kSandboxLost;
    case v1::Exited::CAUSE_REVOKED:
      return Exit::Cause::kRevoked;
    case v1::Exited::CAUSE_MEMORY_LIMIT:
      return Exit::Cause::kMemoryLimit;
    case v1::Exited::CAUSE_STOPPED:
      return Exit::Cause::kStopped;
    default:
      return Exit::Cause::kUnknown;
  }
}

}  // namespace

absl::Status CheckText(absl::string_view what, absl::string_view text) {
  if (IsUtf8(text)) return absl::OkStatus();
  return Refuse(reason::kInvalidRequest, what, " ", Quoted(text), " must be UTF-8");
}

absl::Status CheckSize(size_t request_bytes) {
  if (request_bytes <= kMaxRequestBytes) return absl::OkStatus();
  return Refuse(reason::kLimitExceeded, "the request takes ", request_bytes,
                " bytes, over the limit of ", kMaxRequestBytes >> 20,
                " MiB. Pass large data through standard input or a file.");
}

absl::StatusOr<v1::Command> ToMessage(const Command& command) {
  v1::Command message;
  RETURN_IF_ERROR(CheckText("the profile", command.profile));
  message.set_profile(command.profile);
  RETURN_IF_ERROR(CheckText("the sandbox's name", command.sandbox));
  message.set_sandbox(command.sandbox);
  const bool text = std::all_of(command.argv.begin(), command.argv.end(), IsUtf8);
  (text ? message.mutable_argv() : message.mutable_raw()->mutable_argv())
      ->Add(command.argv.begin(), command.argv.end());
  for (const auto& [name, value] : command.env) {
    RETURN_IF_ERROR(CheckText("the variable name", name));
    (*(IsUtf8(value) ? message.mutable_env() : message.mutable_raw()->mutable_env()))[name] = value;
  }
  for (const auto& [key, value] : command.labels) {
    if (!IsUtf8(key) || !IsUtf8(value)) {
      return Refuse(reason::kInvalidRequest, "the label ", Quoted(key), " must be UTF-8");
    }
    (*message.mutable_labels())[key] = value;
  }
  const std::string agent = command.ssh_auth_sock ? *command.ssh_auth_sock : OwnAgentSocket();
  RETURN_IF_ERROR(CheckText("the ssh-agent's path", agent));
  message.set_ssh_auth_sock(agent);
  for (const PublishedPort& one : command.publish) {
    v1::PublishedPort& wanted = *message.add_publish();
    wanted.set_port(one.port);
    wanted.set_host_port(one.host_port);
  }
  if (command.timeout) SetDuration(*command.timeout, *message.mutable_timeout());
  if (command.grace) SetDuration(*command.grace, *message.mutable_grace());
  if (command.start_timeout) SetDuration(*command.start_timeout, *message.mutable_start_timeout());
  RETURN_IF_ERROR(CheckText("the sandbox's id", command.sandbox_id));
  message.set_sandbox_id(command.sandbox_id);
  message.set_replace(command.replace);
  message.set_detach(command.detach);
  message.set_report_waiting(command.on_waiting != nullptr);
  RETURN_IF_ERROR(SetDirectories(command, message));
  RETURN_IF_ERROR(SetRestriction(command.restrict, message));
  RETURN_IF_ERROR(SetStdio(command, *message.mutable_stdio()));
  return message;
}

absl::StatusOr<v1::SignalRequest> ToMessage(const std::string& spawn_id, int signal,
                                            const SignalOptions& options) {
  RETURN_IF_ERROR(CheckText("the spawn id", spawn_id));
  v1::SignalRequest request;
  request.set_spawn_id(spawn_id);
  request.set_signal(signal);
  request.set_process_group(options.process_group);
  request.set_tree(options.tree);
  if (options.grace) SetDuration(*options.grace, *request.mutable_grace());
  return request;
}

Denied FromMessage(const v1::Denied& denied) {
  return {.capability = denied.capability(),
          .reason = denied.reason(),
          .message = denied.message(),
          .quiet = denied.quiet()};
}

Notice FromMessage(const v1::Notice& notice) {
  return {.reason = notice.reason(),
          .message = notice.message(),
          .path = notice.path(),
          .id = notice.id()};
}

Exit FromMessage(const v1::Exited& exited) {
  const v1::Usage& usage = exited.usage();
  Exit exit = {.cause = ToCause(exited.cause()),
               .usage = {.wall_time = ToDuration(usage.wall_time()),
                         .user_time = ToDuration(usage.user_time()),
                         .system_time = ToDuration(usage.system_time()),
                         .peak_memory_bytes = usage.peak_memory_bytes(),
                         .memory_limit_kills = usage.memory_limit_kills(),
                         .process_limit_hits = usage.process_limit_hits()}};
  // With no status at all it reads as a signal, and so never as success.
  if (exited.has_exit_code()) {
    exit.exit_code = exited.exit_code();
  } else {
    exit.signal = exited.signal();
  }
  return exit;
}

}  // namespace spawnd::client
