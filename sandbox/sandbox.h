#ifndef SPAWND_SANDBOX_SANDBOX_H_
#define SPAWND_SANDBOX_SANDBOX_H_

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/secret.h"
#include "sandbox/cgroups.h"
#include "sandbox/spec.pb.h"
#include "spawnd/unique_fd.h"

// The broker's handles on the launcher and on the sandboxes that it makes.
namespace spawnd::sandbox {

// A running worker, and the far ends of the descriptors that its spec asked for.
struct Worker {
  pid_t pid = 0;  // In the broker's pid namespace.
  UniqueFd pidfd;
  UniqueFd input;
  UniqueFd output;
  UniqueFd error;
  UniqueFd terminal;
  std::map<int, UniqueFd> extra;
};

struct WorkerExit {
  int wait_status = 0;
  // Over every process that the sandbox has had.
  absl::Duration user_time;
  absl::Duration system_time;
  uint64_t peak_memory_bytes = 0;
};

// A sandbox that is fully confined and holds no secret yet. Destroying this kills all in it,
// and waits for that only if there is a cgroup to remove.
class Sandbox {
 public:
  ~Sandbox();

  // The non-blocking listener for one of the spec's `listen` paths.
  UniqueFd TakeListener(const std::string& path);

  // Starts the worker, once, and returns after its execve. `environment` is NAME=VALUE and a NUL
  // for each variable, and goes straight to the process that is about to become the worker.
  // Refusals: COMMAND_NOT_FOUND, COMMAND_NOT_EXECUTABLE, LIMIT_EXCEEDED, SANDBOX_FAILED.
  absl::StatusOr<Worker> Run(const WorkerSpec& spec, const Secret& environment);

  // These never block, and may be called from any thread.
  absl::Status Signal(int signal, bool process_group);
  // Kills every process. The exit is still reported.
  void Kill();
  // Kills init itself, even if it has been stopped. Wait() then reports it lost.
  void KillInit();

  // Null unless it has limits.
  const Cgroup* cgroup() const { return cgroup_.get(); }

  // Readable when Wait() will not block.
  int exit_fd() const;

  // Waits until the worker has ended and every other process in the sandbox is gone. An error means
  // that init was lost, which also ends them all.
  absl::StatusOr<WorkerExit> Wait();

 private:
  friend class Launcher;

  Sandbox(UniqueFd control, UniqueFd init) : control_(std::move(control)), init_(std::move(init)) {}
  absl::Status Build(const SandboxSpec& spec);

  std::unique_ptr<Cgroup> cgroup_;
  std::atomic<bool> killed_ = false;
  const UniqueFd control_;
  const UniqueFd init_;  // A pidfd.
  std::map<std::string, UniqueFd> listeners_;
  // Until Run().
  UniqueFd worker_socket_;
  Worker worker_;
};

// Runs spawnd-launcher, and starts it again if it dies. Safe to share between threads.
class Launcher {
 public:
  static absl::StatusOr<std::unique_ptr<Launcher>> Start(std::string program);

  // Waits for the launcher to end, which it does after its last sandbox.
  ~Launcher();

  // Builds a sandbox, in `cgroup` if there is one. A step that fails is a SANDBOX_FAILED refusal
  // naming the step and the fix.
  absl::StatusOr<std::unique_ptr<Sandbox>> Launch(const SandboxSpec& spec,
                                                  std::unique_ptr<Cgroup> cgroup = nullptr);

 private:
  struct Instance;

  explicit Launcher(std::string program) : program_(std::move(program)) {}
  // The current instance, or a new one if that is `ended`.
  absl::StatusOr<std::shared_ptr<Instance>> Running(const Instance* ended);
  absl::StatusOr<std::unique_ptr<Sandbox>> Fork(const SandboxSpec& spec, const Cgroup* cgroup);

  const std::string program_;
  std::mutex mutex_;
  std::shared_ptr<Instance> instance_;
};

}  // namespace spawnd::sandbox

#endif  // SPAWND_SANDBOX_SANDBOX_H_
