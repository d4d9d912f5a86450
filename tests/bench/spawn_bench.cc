// usage: spawn_bench SOCKET ROUNDS ROW [";" ROW]...
//
// Times each row once a round, from the request to the exit status, and prints "INDEX NANOSECONDS".
// A row is "exec PATH ARG..." for posix_spawn, or "client PROFILE COMMAND..." for the C++ client.

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "base/status.h"
#include "spawnd/client.h"

namespace spawnd {
namespace {

using Row = std::vector<std::string>;

absl::Status RunDirectly(Row& row) {
  std::vector<char*> argv;
  for (size_t i = 1; i < row.size(); ++i) argv.push_back(row[i].data());
  argv.push_back(nullptr);
  pid_t pid = 0;
  errno = posix_spawn(&pid, row[1].c_str(), nullptr, nullptr, argv.data(), environ);
  if (errno != 0) return ErrnoError("cannot start ", row[1]);
  int status = 0;
  RETURN_IF_ERROR(Check(waitpid(pid, &status, 0), "waitpid"));
  return status == 0 ? absl::OkStatus() : absl::UnknownError(row[1] + " failed");
}

absl::Status RunThroughBroker(const Client& client, const Row& row) {
  ASSIGN_OR_RETURN(const Output output,
                   client.Run({.profile = row[1], .argv = Row(row.begin() + 2, row.end())}));
  return output.exit.success() ? absl::OkStatus() : absl::UnknownError(output.err);
}

absl::Status Measure(const Client& client, int rounds, std::vector<Row>& rows) {
  std::vector<size_t> order(rows.size());
  std::iota(order.begin(), order.end(), 0);
  std::mt19937 random(std::random_device{}());
  for (int round = 0; round < rounds; ++round) {
    // The kernel tears a sandbox down during whatever runs next, so no row may always follow one.
    std::shuffle(order.begin(), order.end(), random);
    for (const size_t index : order) {
      Row& row = rows[index];
      const auto start = std::chrono::steady_clock::now();
      RETURN_IF_ERROR(row[0] == "client" ? RunThroughBroker(client, row) : RunDirectly(row));
      const std::chrono::nanoseconds elapsed = std::chrono::steady_clock::now() - start;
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
