#pragma once

#include <sys/types.h>

#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace spawnd {

struct ProcessOptions {
  std::vector<std::string> argv;  // The first is the program's path.
  // Its descriptors 0, 1, 2 and so on; -1 stands for /dev/null. It gets no others.
  std::vector<int> fds;
  bool inherit_environment = false;
  std::string directory;  // Empty: this process's.
  int program = -1;  // If not -1, the file that runs in place of the one at the program's path.
  std::vector<std::string> variables;  // NAME=VALUE. These replace inherited ones.
};

// A helper program in a session of its own, with default signals. It is started by posix_spawn, so
// it never holds a copy of this process's memory. Destroying the handle kills and reaps it.
class Process {
 public:
  static absl::StatusOr<Process> Start(const ProcessOptions& options);

  Process() = default;
  Process(Process&& other) noexcept : pid_(std::exchange(other.pid_, 0)) {}
  Process& operator=(Process&& other) noexcept {
    std::swap(pid_, other.pid_);
    return *this;
  }
  ~Process();

  pid_t pid() const { return pid_; }

  // Blocks until it ends, and returns the wait status, or -1 if there is none.
  int Wait();
  // Kills it first. One that was already ending keeps its status.
  int End();

 private:
  pid_t pid_ = 0;
};

// Whether the signal was sent. A failure leaves its errno.
bool SignalPidfd(int pidfd, int signal);

}  // namespace spawnd
