#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "spawnd/client.h"

namespace spawnd::bench {

using Words = std::vector<std::string>;

// One way to run one command. A row of the client has a connection of its own.
class Row {
 public:
  // spawn_bench.cc gives the form of `words`.
  static absl::StatusOr<Row> Open(std::string socket, Words words);

  // Runs the command to its end. A command that fails is an error, here and below.
  absl::Status Run(int round) const;

  // Waits for `pause`, and returns the milliseconds from the request to the exit status.
  absl::StatusOr<double> Time(int round, absl::Duration pause) const;

  // Reads the command's output from a pipe. Returns MB a second, from the first byte to the last.
  absl::StatusOr<double> Read(int round) const;

  // Starts the command through the broker, with no streams.
  absl::StatusOr<Worker> Start(int round) const;

 private:
  Command CommandFor(int round) const;

  std::optional<Client> client_;  // Unset: posix_spawn, which uses only the argv of `command_`.
  Command command_;
  Words server_;
};

}  // namespace spawnd::bench
