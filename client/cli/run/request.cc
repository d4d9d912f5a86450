#include "client/cli/run/request.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <cstdlib>
#include <set>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/files.h"
#include "base/inside.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/run/user_terminal.h"
#include "policy/model/env/variable_names.h"
#include "policy/model/policy.h"
#include "proto/constants.h"

namespace spawnd::cli {
namespace {

template <typename... Parts>
absl::Status Misuse(const Parts&... message) {
  return absl::InvalidArgumentError(absl::StrCat(message...));
}

std::pair<std::string, std::string> SplitAssignment(absl::string_view text) {
  return absl::StrSplit(text, absl::MaxSplits('=', 1));
}

bool IsValidTerm(absl::string_view term) {
  return term.size() <= 64 && std::all_of(term.begin(), term.end(), [](char c) {
           return absl::ascii_isalnum(c) || absl::StrContains("+-._", c);
         });
}

bool IsDevNull(int fd) {
  struct stat info;
  return fstat(fd, &info) == 0 && S_ISCHR(info.st_mode) && info.st_rdev == makedev(1, 3);
}

bool IsSameFile(int a, int b) {
  // One terminal has several names, such as /dev/tty.
  unsigned terminals[2];
  if (isatty(a) == 1 && isatty(b) == 1 && ioctl(a, TIOCGDEV, &terminals[0]) == 0 &&
      ioctl(b, TIOCGDEV, &terminals[1]) == 0) {
    return terminals[0] == terminals[1];
  }
  struct stat first;
  struct stat second;
  return fstat(a, &first) == 0 && fstat(b, &second) == 0 && first.st_dev == second.st_dev &&
         first.st_ino == second.st_ino;
}

void ChooseStdio(const RunOptions& options, Command& command) {
  // A detached command's standard output is only for its id, as in id=$(spawnctl run --detach vim).
  const bool interactive = isatty(STDIN_FILENO) == 1 &&
                           (options.detach ? !options.pass_input : isatty(STDOUT_FILENO) == 1);
  if (options.terminal || (interactive && !options.no_terminal)) {
    command.terminal = UserTerminalSize();
    const char* term = getenv("TERM");
    if (term != nullptr && IsValidTerm(term)) command.terminal->term = term;
    command.input = command.output = Stdio::kTerminal;
  } else {
    command.input = IsDevNull(STDIN_FILENO) ? Stdio::kNull : Stdio::kPipe;
    command.output = Stdio::kPipe;
  }
  if (options.no_input) command.input = Stdio::kNull;
  const bool joined =
      options.detach ? command.terminal.has_value() : IsSameFile(STDOUT_FILENO, STDERR_FILENO);
  command.error = joined ? Stdio::kStdout : Stdio::kPipe;
}

absl::Status AddKeptFds(const RunOptions& options, Command& command) {
  for (const int fd : std::set(options.keep_fds.begin(), options.keep_fds.end())) {
    if (fd <= STDERR_FILENO || static_cast<unsigned>(fd) > kMaxExtraFdNumber) {
      return Misuse("--keep-fd ", fd, ": name a descriptor from 3 to ", kMaxExtraFdNumber);
    }
    if (fcntl(fd, F_GETFD) < 0) return Misuse("--keep-fd ", fd, ": that descriptor is not open");
    command.extra_fds.push_back(fd);
  }
  return absl::OkStatus();
}

absl::Status AddVariables(const RunOptions& options, Command& command) {
  for (const std::string& entry : options.env) {
    const auto [name, value] = SplitAssignment(entry);
    if (name.empty()) return Misuse("-e takes NAME or NAME=VALUE, and the name is empty");
    if (name != entry) {
      command.env[name] = value;
    } else if (const char* own = getenv(name.c_str())) {
      command.env[name] = own;
    }
  }
  return absl::OkStatus();
}

absl::Status AddLabels(const RunOptions& options, Command& command) {
  for (const std::string& entry : options.labels) {
    const auto [key, value] = SplitAssignment(entry);
    if (key.empty() || key == entry) return Misuse("--label ", Quoted(entry), ": write KEY=VALUE");
    command.labels[key] = value;
  }
  return absl::OkStatus();
}

absl::Status AddDirectories(const RunOptions& options, Command& command) {
  for (absl::string_view path : options.add_dirs) {
    const bool read_only = absl::ConsumeSuffix(&path, ":ro");
    if (path.empty()) return Misuse("--add-dir takes DIR or DIR:ro, and the directory is empty");
    command.add_dirs.push_back({std::string(path), read_only});
  }
  return absl::OkStatus();
}

bool ParsePort(absl::string_view text, uint16_t& port) {
  uint32_t number = 0;
  if (!absl::c_all_of(text, absl::ascii_isdigit) || !absl::SimpleAtoi(text, &number)) return false;
  port = number;
  return number <= UINT16_MAX;
}

absl::Status AddPorts(const RunOptions& options, Command& command) {
  for (const std::string& entry : options.publish) {
    const std::vector<absl::string_view> parts = absl::StrSplit(entry, absl::MaxSplits(':', 1));
    PublishedPort& one = command.publish.emplace_back();
    if (!ParsePort(parts.front(), one.host_port) || !ParsePort(parts.back(), one.port) ||
        one.port == 0) {
      return Misuse("--publish ", Quoted(entry),
                    ": write PORT or HOST_PORT:PORT, each from 1 to 65535, or 0:PORT for any free "
                    "port of the host");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::optional<absl::Duration>> ParseTime(absl::string_view flag,
                                                        const std::optional<std::string>& text) {
  const std::optional<absl::Duration> time = text ? ParseDuration(*text) : std::nullopt;
  if (time || !text) return time;
  return Misuse(flag, " ", Quoted(*text),
                ": write a positive time with a unit, such as 500ms, 30s, 5m or 1h30m");
}

// Whether spawnd sets the variable itself, so that no glob of env.from_caller stands for it.
bool IsSpawnds(const v1::Profile& profile, const std::string& name) {
  if (name.starts_with("SPAWND_")) return true;
  if (profile.network().mode() != "proxy") return false;
  const auto swapped = [](const v1::Profile::Secret& entry) { return !entry.hosts().empty(); };
  const bool authorities = !profile.network().ca_files().empty() ||
                           absl::c_any_of(profile.secrets(), swapped) || profile.has_aws() ||
                           !profile.logins().empty();
  return absl::c_linear_search(policy::kProxyVariables, name) ||
         (authorities && absl::c_linear_search(policy::kCertificateVariables, name));
}

bool ShouldOffer(const v1::Profile& profile, const std::string& name) {
  const auto matches = [&name](const std::string& pattern) { return GlobMatches(pattern, name); };
  const auto declares = [&name](const v1::Profile::Secret& entry) { return entry.name() == name; };
  const policy::SecretSource lease = {.kind = policy::SecretSource::Kind::kAws};
  const auto& wanted = profile.env().from_caller();
  const auto& allowed = profile.env().allow();
  if (!policy::IsVariableName(name) || name == policy::kAgentVariable ||
      (profile.has_aws() && absl::c_linear_search(lease.Variables(""), name)) ||
      std::any_of(allowed.begin(), allowed.end(), matches) ||
      std::any_of(profile.secrets().begin(), profile.secrets().end(), declares)) {
    return false;
  }
  return IsSpawnds(profile, name) ? std::count(wanted.begin(), wanted.end(), name) > 0
                                  : std::any_of(wanted.begin(), wanted.end(), matches);
}

}  // namespace

absl::StatusOr<std::optional<absl::Duration>> ParseGrace(const std::optional<std::string>& text) {
  if (absl::Duration time;
      text && absl::ParseDuration(*text, &time) && time == absl::ZeroDuration()) {
    return std::optional(time);
  }
  return ParseTime("--grace", text);
}

absl::StatusOr<Command> MakeCommand(const RunOptions& options) {
  if (options.profile == "") {
    return Misuse("the profile name \"\" is empty. Give -p a name from spawnctl profiles.");
  }
  if (options.sandbox == "") {
    return Misuse("the sandbox name \"\" is empty. Give --sandbox a name, or leave it out.");
  }
  if (options.sandbox_id == "") {
    return Misuse("the sandbox id \"\" is empty. Give --sandbox-id an id from spawnctl ps.");
  }
  Command command = {.profile = options.profile.value_or(""),
                     .argv = options.argv,
                     .cwd = options.cwd,
                     .workspace = options.workspace,
                     .no_workspace = options.no_workspace,
                     .sandbox = options.sandbox.value_or(""),
                     .detach = options.detach,
                     .replace = options.replace,
                     .sandbox_id = options.sandbox_id.value_or("")};
  command.restrict = {.read_only = options.read_only,
                      .no_network = options.no_network,
                      .no_agent = options.no_agent};
  for (const auto& [option, names] : {std::pair("--only-host", &options.only_hosts),
                                      std::pair("--only-secret", &options.only_secrets)}) {
    for (const std::string& name : *names) {
      // A key of home_files may have one.
      if (name.find(',') == std::string::npos || name.starts_with('.')) continue;
      return absl::InvalidArgumentError(
          absl::StrCat(option, " takes one name. Repeat the option for each."));
    }
  }
  if (!options.only_hosts.empty()) command.restrict.only_hosts = options.only_hosts;
  if (options.no_secrets || !options.only_secrets.empty())
    command.restrict.only_secrets = options.only_secrets;
  ChooseStdio(options, command);
  RETURN_IF_ERROR(AddKeptFds(options, command));
  RETURN_IF_ERROR(AddVariables(options, command));
  RETURN_IF_ERROR(AddLabels(options, command));
  RETURN_IF_ERROR(AddPorts(options, command));
  RETURN_IF_ERROR(AddDirectories(options, command));
  ASSIGN_OR_RETURN(command.timeout, ParseTime("--timeout", options.timeout));
  ASSIGN_OR_RETURN(command.start_timeout, ParseTime("--start-timeout", options.start_timeout));
  ASSIGN_OR_RETURN(command.grace, ParseGrace(options.grace));
  return command;
}

void OfferVariables(const v1::Profile& profile, Command& command) {
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const auto [name, value] = SplitAssignment(*entry);
    if (ShouldOffer(profile, name)) command.env.try_emplace(name, value);
  }
  for (const v1::Profile::Secret& secret : profile.secrets()) {
    const char* own = getenv(secret.name().c_str());
    if (!secret.from_caller() || secret.withheld() || own == nullptr) continue;
    // A worker may itself have it in a file. If that is gone, the broker refuses the empty value.
    const bool filed = own == absl::StrCat(kSecretFiles, "/", secret.name());
    command.env.try_emplace(secret.name(),
                            filed ? ReadFile(own, policy::kMaxVariableBytes).value_or("") : own);
  }
}

}  // namespace spawnd::cli
