#pragma once

#include <atomic>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/daemon/wait.h"
#include "sandbox/host/cgroups.h"
#include "sandbox/host/job.h"

namespace spawnd::sandbox {

using Listeners = std::map<std::string, UniqueFd>;

absl::Status LimitWaiting(int socket, int seconds);

// Sends `spec` to an init, and waits until it is confined. Returns the `leading` descriptors of its
// answer. `attached`, if valid, is sent with the spec.
absl::StatusOr<std::vector<UniqueFd>> SendSpec(int control, const SandboxSpec& spec,
                                               UniqueFd attached, size_t leading,
                                               Listeners& listeners, const WaitContext& wait);

// The broker's side of a worker that an init has forked.
class WorkerJob : public Job {
 public:
  // Has the persistent init at `control` fork one. With `last`, the sandbox ends with it. `cgroup`
  // is the sandbox's, or null.
  static absl::StatusOr<std::unique_ptr<WorkerJob>> Fork(int control, bool last,
                                                         const Cgroup* cgroup,
                                                         const WaitContext& wait);

  void Announce(const WorkerSpec& spec) override;
  absl::StatusOr<Worker> Run(const WorkerSpec& spec, const Secret& environment) override;
  absl::Status Signal(const SignalRequest& request) override;
  void Kill() override;
  int exit_fd() const override { return control_.get(); }
  absl::StatusOr<WorkerExit> Wait() override;

  // Whether it is still there to be Run(). Other workers in its sandbox can kill it.
  virtual bool Waiting() const;

  // Has the worker-to-be write `files`, before Run(). After a failure, discard the job.
  absl::Status Furnish(const HomeFiles& files);

 protected:
  WorkerJob(UniqueFd control, const Cgroup* cgroup, bool alone)
      : control_(std::move(control)), cgroup_(cgroup), alone_(alone) {}

  // Returns the worker's end of the socket on which it will get its command.
  absl::StatusOr<UniqueFd> OpenWorkerSocket();
  absl::Status Identify(UniqueFd pidfd);

 private:
  const UniqueFd control_;
  const Cgroup* const cgroup_;
  const bool alone_;  // The cgroup holds no other worker.
  CgroupUsage before_;
  std::atomic<bool> killed_ = false;
  // Until Run().
  UniqueFd worker_socket_;
  Worker worker_;
  std::optional<absl::Status> announced_;  // Whether the spec could be sent.
};

}  // namespace spawnd::sandbox
