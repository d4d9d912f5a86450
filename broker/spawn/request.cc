#include "broker/spawn/request.h"

#include <set>

#include "base/daemon/proto_time.h"
#include "base/refusal.h"
#include "base/status.h"
#include "base/text.h"
#include "broker/spawn/supervisor.h"
#include "policy/model/routes.h"
#include "proto/checks.h"
#include "proto/constants.h"

namespace spawnd::broker {
namespace {

using sandbox::WorkerSpec;

constexpr unsigned kMaxTerminalSize = 65535;

absl::Status GivenTwice(absl::string_view field) {
  return Refuse(reason::kInvalidRequest, field,
                " is given both in the command and in its raw text. Give it once.");
}

absl::StatusOr<std::string> OneOf(const std::string& text, const std::string& raw,
                                  absl::string_view field) {
  if (!text.empty() && !raw.empty()) return GivenTwice(field);
  return text + raw;
}

absl::Status ParseVariables(const v1::Command& command, ParsedCommand& parsed) {
  for (const auto* variables : {&command.env(), &command.raw().env()}) {
    for (const auto& [name, value] : *variables) {
      if (value.find('\0') != std::string::npos) {
        return Refuse(reason::kInvalidRequest, "the variable ", Quoted(name),
                      " holds a NUL byte, which no environment can. Encode the value.");
      }
      if (!parsed.offered.emplace(name, Secret(value)).second) return GivenTwice(Quoted(name));
      parsed.request.offered.push_back(name);
    }
  }
  return absl::OkStatus();
}

absl::Status ParseRestriction(const v1::Restriction& given, policy::Restriction& parsed) {
  parsed = {.read_only = given.read_only(), .no_agent = given.no_agent()};
  const auto& secrets = given.only_secrets().names();
  if (given.has_only_secrets()) parsed.secrets.emplace(secrets.begin(), secrets.end());
  if (given.no_network() || given.has_only_hosts()) parsed.hosts.emplace();
  for (const std::string& text : given.only_hosts().names()) {
    const std::optional<policy::HostRule> host = policy::ParseHostRule(text);
    // Not quoted: it may be a URL with a password.
    if (!host) {
      return Refuse(reason::kInvalidRequest,
                    "--only-host takes [*.]HOST[:PORT], with no scheme, user or path.");
    }
    if (parsed.hosts && !given.no_network()) parsed.hosts->push_back(*host);
  }
  return absl::OkStatus();
}

absl::StatusOr<WorkerSpec::Stream> ParseStream(const v1::Stdio& stdio, v1::Stdio::Mode mode,
                                               int number) {
  switch (mode) {
    case v1::Stdio::MODE_UNSPECIFIED:
      if (stdio.has_terminal()) return WorkerSpec::TERMINAL;
      return number == STDIN_FILENO ? WorkerSpec::DEV_NULL : WorkerSpec::PIPE;
    case v1::Stdio::MODE_NULL:
      return WorkerSpec::DEV_NULL;
    case v1::Stdio::MODE_PIPE:
      return WorkerSpec::PIPE;
    case v1::Stdio::MODE_TERMINAL:
      if (stdio.has_terminal()) return WorkerSpec::TERMINAL;
      return Refuse(reason::kInvalidRequest, "MODE_TERMINAL needs a terminal. Set stdio.terminal.");
    case v1::Stdio::MODE_STDOUT:
      if (number == STDERR_FILENO) return WorkerSpec::SAME_AS_OUTPUT;
      return Refuse(reason::kInvalidRequest, "MODE_STDOUT is for stdio.error only.");
    default:
      return Refuse(reason::kInvalidRequest, "this broker does not know stdio mode ", mode,
                    ". Use another, or upgrade spawnd.");
  }
}

absl::StatusOr<WorkerSpec> ParseStdio(const v1::Stdio& stdio) {
  WorkerSpec spec;
  ASSIGN_OR_RETURN(const auto input, ParseStream(stdio, stdio.input(), STDIN_FILENO));
  ASSIGN_OR_RETURN(const auto output, ParseStream(stdio, stdio.output(), STDOUT_FILENO));
  ASSIGN_OR_RETURN(const auto error, ParseStream(stdio, stdio.error(), STDERR_FILENO));
  spec.set_input(input);
  spec.set_output(output);
  spec.set_error(error);
  if (stdio.has_terminal()) {
    const v1::Terminal& terminal = stdio.terminal();
    if (std::max(terminal.rows(), terminal.columns()) > kMaxTerminalSize) {
      return Refuse(reason::kInvalidRequest, "a terminal has at most ", kMaxTerminalSize,
                    " rows and columns. Ask for a smaller one.");
    }
    spec.mutable_terminal()->set_rows(terminal.rows() == 0 ? 24 : terminal.rows());
    spec.mutable_terminal()->set_columns(terminal.columns() == 0 ? 80 : terminal.columns());
  }
  std::set<unsigned> extras;
  for (const unsigned fd : stdio.extra_fds()) {
    if (fd <= STDERR_FILENO || fd > kMaxExtraFdNumber || !extras.insert(fd).second ||
        extras.size() > kMaxExtraFds) {
      return Refuse(reason::kInvalidRequest, "cannot keep descriptor ", fd, ". Name at most ",
                    kMaxExtraFds, " distinct numbers, from 3 to ", kMaxExtraFdNumber, ".");
    }
    spec.add_extra_fds(fd);
  }
  return spec;
}

}  // namespace

absl::StatusOr<ParsedCommand> ParseCommand(const v1::Command& command) {
  ParsedCommand parsed;
  policy::Request& request = parsed.request;
  const v1::RawText& raw = command.raw();
  request.profile = command.profile();
  if (!command.argv().empty() && !raw.argv().empty()) return GivenTwice("argv");
  const auto& argv = raw.argv().empty() ? command.argv() : raw.argv();
  request.argv.assign(argv.begin(), argv.end());
  ASSIGN_OR_RETURN(request.cwd, OneOf(command.cwd(), raw.cwd(), "cwd"));
  ASSIGN_OR_RETURN(request.workspace, OneOf(command.workspace(), raw.workspace(), "workspace"));
  ASSIGN_OR_RETURN(request.caller_cwd, OneOf(command.caller_cwd(), raw.caller_cwd(), "caller_cwd"));
  request.no_workspace = command.no_workspace();
  for (const v1::AddedDirectory& added : command.add_dirs()) {
    RETURN_IF_ERROR(CheckKnownFields(added));
    request.add_dirs.push_back({added.path(), added.read_only()});
  }
  request.sandbox = command.sandbox();
  const bool by_id = !command.sandbox_id().empty();
  if (request.sandbox.empty() ? command.replace() || by_id : command.replace() && by_id) {
    return Refuse(reason::kInvalidRequest,
                  "replace and sandbox_id each need a sandbox's name, and cannot go together. "
                  "Name one with --sandbox, and give at most one of the two.");
  }
  for (const v1::PublishedPort& port : command.publish()) {
    RETURN_IF_ERROR(CheckKnownFields(port));
    if (port.port() == 0 || std::max(port.port(), port.host_port()) > UINT16_MAX) {
      return Refuse(reason::kInvalidRequest, "cannot publish ", port.host_port(), ":", port.port(),
                    ". Give ports from 1 to 65535, or 0 for any free one on the host.");
    }
    request.publish.push_back({static_cast<int>(port.host_port()), static_cast<int>(port.port())});
  }
  request.extra_fds = !command.stdio().extra_fds().empty();
  request.agent_socket = command.ssh_auth_sock();
  if (command.stdio().has_terminal()) request.term = command.stdio().terminal().term();
  RETURN_IF_ERROR(CheckGrace(command.grace()));
  if (command.has_timeout()) request.timeout = FromProto(command.timeout());
  request.labels.insert(command.labels().begin(), command.labels().end());
  RETURN_IF_ERROR(ParseRestriction(command.restrict(), parsed.restriction));
  RETURN_IF_ERROR(ParseVariables(command, parsed));
  ASSIGN_OR_RETURN(parsed.stdio, ParseStdio(command.stdio()));
  return parsed;
}

}  // namespace spawnd::broker
