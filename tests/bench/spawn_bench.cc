// usage: spawn_bench SOCKET ROUNDS ROW [";" ROW]...
//
// Times each row once a round, from the request to the exit status, and prints "INDEX NANOSECONDS".
// A row is one of:
//   exec PATH ARG...                     posix_spawn
//   client PROFILE COMMAND...            the C++ client
//   named PROFILE COMMAND...             the same, in a named sandbox
//   activate PATH ARG... , PATH ARG...   like exec for the second command, beside a fresh server
//
// The server writes a line to standard error once it listens. Its start and end are not timed.

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <functional>
#include <iostream>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/numbers.h"
#include "base/status.h"
#include "spawnd/client.h"

namespace spawnd {
namespace {

using Row = std::vector<std::string>;

absl::StatusOr<pid_t> Start(Row command, const posix_spawn_file_actions_t* actions = nullptr) {
  std::vector<char*> argv;
  for (std::string& word : command) argv.push_back(word.data());
  argv.push_back(nullptr);
  pid_t pid = 0;
  errno = posix_spawn(&pid, command[0].c_str(), actions, nullptr, argv.data(), environ);
  if (errno != 0) return ErrnoError("cannot start ", command[0]);
  return pid;
}

absl::Status RunDirectly(const Row& command) {
  ASSIGN_OR_RETURN(const pid_t pid, Start(command));
  int status = 0;
  RETURN_IF_ERROR(Check(waitpid(pid, &status, 0), "waitpid"));
  return status == 0 ? absl::OkStatus() : absl::UnknownError(command[0] + " failed");
}

absl::Status RunThroughBroker(const Client& client, const Row& row) {
  ASSIGN_OR_RETURN(const Output output, client.Run({.profile = row[1],
                                                    .argv = Row(row.begin() + 2, row.end()),
                                                    .sandbox = row[0] == "named" ? "bench" : ""}));
  return output.exit.success() ? absl::OkStatus() : absl::UnknownError(output.err);
}

absl::StatusOr<std::chrono::nanoseconds> Time(const std::function<absl::Status()>& action) {
  const auto start = std::chrono::steady_clock::now();
  RETURN_IF_ERROR(action());
  return std::chrono::steady_clock::now() - start;
}

absl::StatusOr<std::chrono::nanoseconds> TimeActivation(const Row& server, const Row& command) {
  int ends[2];
  RETURN_IF_ERROR(Check(pipe2(ends, O_CLOEXEC), "pipe2"));
  const UniqueFd log(ends[0]);
  UniqueFd log_input(ends[1]);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  const absl::Cleanup destroy = [&actions] { posix_spawn_file_actions_destroy(&actions); };
  posix_spawn_file_actions_adddup2(&actions, log_input.get(), STDERR_FILENO);
  ASSIGN_OR_RETURN(const pid_t pid, Start(server, &actions));
  const absl::Cleanup stop = [pid] {
    kill(pid, SIGTERM);
    waitpid(pid, nullptr, 0);
  };
  log_input.Reset();
  char first = 0;
  if (read(log.get(), &first, 1) != 1) return absl::UnknownError(server[0] + " did not listen");
  return Time([&] { return RunDirectly(command); });
}

absl::StatusOr<std::chrono::nanoseconds> TimeRow(const Client& client, const Row& row) {
  if (row[0] == "client" || row[0] == "named") {
    return Time([&] { return RunThroughBroker(client, row); });
  }
  if (row[0] == "exec") return Time([&] { return RunDirectly({row.begin() + 1, row.end()}); });
  const auto comma = std::find(row.begin() + 2, row.end(), ",");
  if (row[0] != "activate" || row.end() - comma < 2) {
    return absl::InvalidArgumentError("expected a row of exec, client, named or activate");
  }
  return TimeActivation({row.begin() + 1, comma}, {comma + 1, row.end()});
}

absl::Status Measure(const Client& client, int rounds, const std::vector<Row>& rows) {
  std::vector<size_t> order(rows.size());
  std::iota(order.begin(), order.end(), 0);
  std::mt19937 random(std::random_device{}());
  for (int round = 0; round < rounds; ++round) {
    // The kernel tears a sandbox down during whatever runs next, so no row may always follow one.
    std::shuffle(order.begin(), order.end(), random);
    for (const size_t index : order) {
      ASSIGN_OR_RETURN(const std::chrono::nanoseconds elapsed, TimeRow(client, rows[index]));
      std::cout << index << " " << elapsed.count() << "\n";
    }
  }
  return absl::OkStatus();
}

absl::Status Main(const std::vector<std::string>& arguments) {
  std::vector<Row> rows(1);
  for (size_t i = 2; i < arguments.size(); ++i) {
    if (arguments[i] == ";") {
      rows.emplace_back();
    } else {
      rows.back().push_back(arguments[i]);
    }
  }
  int rounds = 0;
  if (std::any_of(rows.begin(), rows.end(), [](const Row& row) { return row.size() < 2; }) ||
      !absl::SimpleAtoi(arguments[1], &rounds)) {
    return absl::InvalidArgumentError("expected SOCKET ROUNDS ROW [\";\" ROW]...");
  }
  ASSIGN_OR_RETURN(const Client client, Client::Connect(arguments[0]));
  return Measure(client, rounds, rows);
}

}  // namespace
}  // namespace spawnd

int main(int argc, char** argv) {
  const absl::Status status = spawnd::Main({argv + 1, argv + argc});
  if (!status.ok()) std::cerr << "spawn_bench: " << status << "\n";
  return status.ok() ? 0 : 1;
}
