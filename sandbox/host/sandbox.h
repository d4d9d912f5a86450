#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "base/daemon/mutex.h"
#include "sandbox/host/cgroups.h"
#include "sandbox/host/worker_job.h"

// The broker's handles on the launcher and on the sandboxes that it makes.
namespace spawnd::sandbox {

class Launcher;

// A sandbox's mount namespace, in which the launcher can mount. Safe to share between threads.
class LiveMounts {
 public:
  // `launcher` outlives this.
  explicit LiveMounts(Launcher& launcher) : launcher_(launcher) {}

  // Once, before any Cover(). `identity` is the spec's.
  void Set(const Identity& identity, UniqueFd mounts) {
    identity_ = identity;
    mounts_ = std::move(mounts);
  }

  // Runs the steps of `covers`. Unimplemented if the namespace is another user's.
  absl::Status Cover(const SandboxSpec& covers);

 private:
  Launcher& launcher_;
  Identity identity_;
  UniqueFd mounts_;
  Mutex turn_;  // Two mounters at once could both find a cover missing.
};

// A sandbox's PID 1. Destroying this kills all in the sandbox, and waits for that only if there is
// a cgroup to remove.
struct Init {
  ~Init();

  // Works even if it has been stopped. Any thread may call it.
  void Kill() const;
  void KillAndWait() const;

  std::unique_ptr<Cgroup> cgroup;  // May be null.
  UniqueFd control;
  UniqueFd pidfd;
  bool shows_copies = false;
};

// A sandbox for one command, fully confined and with no secret yet. All in it ends with the worker.
class Sandbox final : public WorkerJob {
 public:
  // The non-blocking listener for one of the spec's `listen` paths.
  UniqueFd TakeListener(const std::string& path) { return std::move(listeners_[path]); }

  // Whether it has a copy of the host's public files, in place of a view of them.
  bool shows_copies() const { return init_->shows_copies; }

  bool Waiting() const override;

  LiveMounts& mounts() { return mounts_; }
  bool ended() const;

  // Makes Wait() report the sandbox lost. After Wait() only init is left, which the destructor
  // kills.
  void KillInit() {
    if (!empty_) init_->Kill();
  }

  absl::StatusOr<WorkerExit> Wait() override;

 private:
  friend class Launcher;

  Sandbox(std::unique_ptr<Init> init, Launcher& launcher);
  absl::Status Build(const SandboxSpec& spec, const WaitContext& wait);

  const std::unique_ptr<Init> init_;
  LiveMounts mounts_;  // Goes before `init_`, so that freeing the namespace falls to init.
  Listeners listeners_;
  std::atomic<bool> empty_ = false;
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
                                                  std::unique_ptr<Cgroup> cgroup = nullptr,
                                                  const WaitContext& wait = {});

  // The first half of Launch(): an init that is waiting for `spec`.
  absl::StatusOr<std::unique_ptr<Init>> StartInit(const SandboxSpec& spec,
                                                  std::unique_ptr<Cgroup> cgroup,
                                                  const WaitContext& wait);

  // Continues the launcher and its inits, in case something has stopped them.
  void Resume();

 private:
  friend class LiveMounts;
  struct Instance;

  explicit Launcher(std::string program) : program_(std::move(program)) {}
  // The current instance, or a new one if that is `ended`.
  absl::StatusOr<std::shared_ptr<Instance>> Running(const Instance* ended);
  absl::StatusOr<std::unique_ptr<Init>> Fork(const SandboxSpec& spec, const Cgroup* cgroup,
                                             const WaitContext& wait);

  const std::string program_;
  Mutex mutex_;
  std::shared_ptr<Instance> instance_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace spawnd::sandbox
