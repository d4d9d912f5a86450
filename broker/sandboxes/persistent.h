#pragma once

#include "base/daemon/mutex.h"
#include "broker/sandboxes/backend.h"
#include "sandbox/host/sandbox.h"

namespace spawnd::broker {

// Raises this process's limit on open files, and notes the lower one that workers get. Call it
// once, before there are threads.
absl::Status ShareOpenFiles();

// The part of a spec that is about the worker and not its files: filters, listeners, network and
// limits. `persistent` is for an init that runs sandbox::ServeCommands.
absl::StatusOr<sandbox::SandboxSpec> WorkerSettings(const policy::SpawnPlan& plan, bool persistent);

absl::Status PlaceCovers(sandbox::LiveMounts& mounts, const std::vector<policy::Mount>& covers);

// A runtime whose PID 1 runs sandbox::ServeCommands. A subclass waits for its end.
class PersistentRuntime : public Runtime {
 public:
  // Unless it is `named`, it ends with its first job. `cgroup` may be null.
  PersistentRuntime(sandbox::Launcher& launcher, UniqueFd control, bool named,
                    const sandbox::Cgroup* cgroup = nullptr)
      : control_(std::move(control)), named_(named), cgroup_(cgroup), mounts_(launcher) {}

  // Sends the spec, and waits until init is confined.
  absl::Status Build(const sandbox::SandboxSpec& spec, const WaitContext& wait);

  UniqueFd TakeListener(const std::string& path) override { return std::move(listeners_[path]); }
  absl::StatusOr<std::unique_ptr<sandbox::Job>> NewJob(const policy::SpawnPlan& plan,
                                                       const WaitContext& wait) override;
  void Prepare() override;
  bool HasProcesses() override;
  absl::Status Cover(const std::vector<policy::Mount>& covers) override;
  int ended_fd() const override { return control_.get(); }
  void Terminate() override;
  // Asks init to kill everything and exit.
  void Stop() override;

 private:
  const UniqueFd control_;
  const bool named_;
  const sandbox::Cgroup* const cgroup_;
  sandbox::LiveMounts mounts_;
  sandbox::Listeners listeners_;
  Mutex mutex_;
  std::unique_ptr<sandbox::WorkerJob> standby_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace spawnd::broker
