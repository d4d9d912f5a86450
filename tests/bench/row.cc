#include "tests/bench/row.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "base/status.h"

namespace spawnd::bench {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kReadBytes = 64 << 10;

absl::StatusOr<pid_t> Execute(Words command, const posix_spawn_file_actions_t* actions = nullptr) {
  std::vector<char*> argv;
  for (std::string& word : command) argv.push_back(word.data());
  argv.push_back(nullptr);
  pid_t pid = 0;
  errno = posix_spawn(&pid, command[0].c_str(), actions, nullptr, argv.data(), environ);
  if (errno != 0) return ErrnoError("cannot start ", command[0]);
  return pid;
}

// Makes the command's descriptor `stream` a pipe, and puts the other end in `reader`.
absl::StatusOr<pid_t> ExecuteWithPipe(const Words& command, int stream, UniqueFd& reader) {
  int ends[2];
  RETURN_IF_ERROR(Check(pipe2(ends, O_CLOEXEC), "pipe2"));
  reader = UniqueFd(ends[0]);
  const UniqueFd writer(ends[1]);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  const absl::Cleanup destroy = [&actions] { posix_spawn_file_actions_destroy(&actions); };
  posix_spawn_file_actions_adddup2(&actions, writer.get(), stream);
  return Execute(command, &actions);
}

absl::Status Reap(pid_t pid, const std::string& program) {
  int status = 0;
  RETURN_IF_ERROR(Check(waitpid(pid, &status, 0), "waitpid"));
  return status == 0 ? absl::OkStatus() : absl::UnknownError(program + " failed");
}

absl::StatusOr<double> MegabytesPerSecond(const UniqueFd& pipe) {
  std::vector<char> buffer(kReadBytes);
  RETURN_IF_ERROR(Check(read(pipe.get(), buffer.data(), 1), "read"));
  const Clock::time_point first = Clock::now();
  Clock::time_point last = first;
  double bytes = 0;
  while (const ssize_t count = read(pipe.get(), buffer.data(), buffer.size())) {
    RETURN_IF_ERROR(Check(count, "read"));
    bytes += static_cast<double>(count);
    last = Clock::now();
  }
  if (bytes == 0) return absl::UnknownError("the command wrote too little to time");
  return bytes / 1e6 / std::chrono::duration<double>(last - first).count();
}

// Removes a first word of the form PREFIX VALUE, if there is one.
std::optional<std::string> TakeSetting(Words& words, const std::string& prefix) {
  if (words.empty() || !absl::StartsWith(words[0], prefix)) return std::nullopt;
  std::string value = words[0].substr(prefix.size());
  words.erase(words.begin());
  return value;
}

}  // namespace

absl::StatusOr<Row> Row::Open(std::string socket, Words words) {
  Row row;
  socket = TakeSetting(words, "socket=").value_or(socket);
  row.command_.caller_cwd = TakeSetting(words, "dir=");
  const std::string kind = words.empty() ? "" : words[0];
  const auto comma = std::find(words.begin(), words.end(), ",");
  if ((kind == "client" || kind == "named") && words.size() > 2) {
    ASSIGN_OR_RETURN(row.client_, Client::Connect(socket));
    row.command_.profile = words[1];
    row.command_.argv.assign(words.begin() + 2, words.end());
    if (kind == "named") row.command_.sandbox = "bench";
  } else if (row.command_.caller_cwd) {
    return absl::InvalidArgumentError("dir= needs a row of client or named");
  } else if (kind == "exec" && words.size() > 1) {
    row.command_.argv.assign(words.begin() + 1, words.end());
  } else if (kind == "activate" && comma - words.begin() > 1 && words.end() - comma > 1) {
    row.server_.assign(words.begin() + 1, comma);
    row.command_.argv.assign(comma + 1, words.end());
  } else {
    return absl::InvalidArgumentError("expected a row of exec, client, named or activate");
  }
  return row;
}

Command Row::CommandFor(int round) const {
  Command command = command_;
  if (command.caller_cwd) absl::StrReplaceAll({{"{}", absl::StrCat(round)}}, &*command.caller_cwd);
  return command;
}

absl::Status Row::Run(int round) const {
  if (!client_) {
    ASSIGN_OR_RETURN(const pid_t pid, Execute(command_.argv));
    return Reap(pid, command_.argv[0]);
  }
  ASSIGN_OR_RETURN(const Output output, client_->Run(CommandFor(round)));
  if (output.exit.success()) return absl::OkStatus();
  return absl::UnknownError(command_.argv[0] + " failed: " + output.err);
}

absl::StatusOr<double> Row::Time(int round, absl::Duration pause) const {
  UniqueFd log;
  pid_t server = 0;
  const absl::Cleanup stop = [&server] {
    if (server == 0) return;
    kill(server, SIGTERM);
    waitpid(server, nullptr, 0);
  };
  if (!server_.empty()) {
    ASSIGN_OR_RETURN(server, ExecuteWithPipe(server_, STDERR_FILENO, log));
    char first = 0;
    if (read(log.get(), &first, 1) != 1) return absl::UnknownError(server_[0] + " did not listen");
  }
  absl::SleepFor(pause);
  const Clock::time_point start = Clock::now();
  RETURN_IF_ERROR(Run(round));
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

absl::StatusOr<double> Row::Read(int round) const {
  if (!client_) {
    UniqueFd pipe;
    ASSIGN_OR_RETURN(const pid_t pid, ExecuteWithPipe(command_.argv, STDOUT_FILENO, pipe));
    absl::StatusOr<double> rate = MegabytesPerSecond(pipe);
    pipe.Reset();
    RETURN_IF_ERROR(Reap(pid, command_.argv[0]));
    return rate;
  }
  Command command = CommandFor(round);
  command.error = Stdio::kNull;
  ASSIGN_OR_RETURN(Worker worker, client_->Spawn(command));
  ASSIGN_OR_RETURN(const double rate, MegabytesPerSecond(worker.stdout_fd()));
  ASSIGN_OR_RETURN(const Exit exit, worker.Wait());
  if (!exit.success()) return absl::UnknownError(command.argv[0] + " failed");
  return rate;
}

absl::StatusOr<Worker> Row::Start(int round) const {
  if (!client_) return absl::InvalidArgumentError("only a row of client or named can be held");
  Command command = CommandFor(round);
  command.output = command.error = Stdio::kNull;
  return client_->Spawn(command);
}

}  // namespace spawnd::bench
