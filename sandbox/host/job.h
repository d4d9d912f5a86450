#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/secret.h"
#include "sandbox/init/messages/control.pb.h"
#include "sandbox/init/messages/spec.pb.h"
#include "spawnd/unique_fd.h"

namespace spawnd::sandbox {

// A running worker, and the far ends of the descriptors that its spec asked for.
struct Worker {
  pid_t pid = 0;  // In the broker's pid namespace; 0 on another machine.
  UniqueFd pidfd;
  UniqueFd input;
  UniqueFd output;
  UniqueFd error;
  UniqueFd terminal;
  std::map<int, UniqueFd> extra;
};

// A count that a backend does not have is zero.
struct WorkerExit {
  int wait_status = 0;
  absl::Duration user_time;
  absl::Duration system_time;
  uint64_t peak_memory_bytes = 0;
  uint64_t memory_limit_kills = 0;
  uint64_t process_limit_hits = 0;
  bool ended_leftovers = false;  // It ended by itself, and processes that it left were killed.
  bool left_processes = true;    // In a sandbox that stays, some may still run.
};

// One command, from before it has any secret to its end. Destroying this kills it.
class Job {
 public:
  virtual ~Job() = default;

  // Waits until the place where it will run has just answered, so that Run() is not likely to
  // stall.
  virtual absl::Status Confirm(const WorkerSpec& /*spec*/) { return absl::OkStatus(); }

  // Lets it open its directory and streams meanwhile. Nothing runs before Run(), which must be
  // given the same `spec`, and reports any failure.
  virtual void Announce(const WorkerSpec& /*spec*/) {}

  // Starts the worker, once, and returns after its execve. `environment` is NAME=VALUE and a NUL
  // for each variable, and goes straight to the process that is about to become the worker.
  // Refusals include COMMAND_NOT_FOUND and COMMAND_NOT_EXECUTABLE.
  virtual absl::StatusOr<Worker> Run(const WorkerSpec& spec, const Secret& environment) = 0;

  // These two never block, and may be called from any thread.
  virtual absl::Status Signal(const SignalRequest& request) = 0;
  // Kills the command's whole tree. The exit is still reported.
  virtual void Kill() = 0;

  // Readable when Wait() will not block for long.
  virtual int exit_fd() const = 0;

  // Waits until the worker has ended, and so has what ends with it. After Kill() that takes a
  // minute at most. An error means that its sandbox or connection was lost, except Aborted: only
  // this worker was lost, and the backend has killed it.
  virtual absl::StatusOr<WorkerExit> Wait() = 0;
};

}  // namespace spawnd::sandbox
