#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "base/ipc/process.h"
#include "spawnd/unique_fd.h"

namespace spawnd::broker {

// Runs another program (a secret's command, a container engine or ssh) so that it cannot outlive
// the broker. Its parent is a fresh copy of spawnd that holds nothing, and that kills their process
// group when the program ends or the broker does. Destroying this kills the group too.
class Tether {
 public:
  // `options` has three descriptors. `search_path` finds the program, and becomes its PATH.
  static absl::StatusOr<std::unique_ptr<Tether>> Start(ProcessOptions options,
                                                       const std::string& search_path);
  ~Tether();

  pid_t group() const { return process_.pid(); }
  // Readable once the program has ended.
  int ended_fd() const { return socket_.get(); }
  // Whether it succeeded. Call it once, when ended_fd() is readable.
  absl::Status Outcome();

 private:
  UniqueFd socket_;
  Process process_;
};

// The copy's main(), for `spawnd --tether PATH COMMAND...`.
inline constexpr char kTetherFlag[] = "--tether";
int TetherMain(const char* search_path, char** command);

}  // namespace spawnd::broker
