#pragma once

#include <memory>
#include <string>

#include "broker/sandboxes/managed_sandbox.h"

namespace spawnd::broker {

// One command's place in a sandbox, and its job there. Destroying this kills the job and gives the
// place up.
class SandboxUse {
 public:
  struct Running {
    sandbox::Worker worker;
    sandbox::Job& job;  // Until EndJob().
  };

  // The spawn has entered `sandbox`.
  SandboxUse(std::shared_ptr<ManagedSandbox> sandbox, std::string spawn_id)
      : sandbox_(std::move(sandbox)), spawn_id_(std::move(spawn_id)) {}
  SandboxUse(const SandboxUse&) = delete;
  ~SandboxUse() {
    EndJob();
    sandbox_->Leave(spawn_id_);
  }

  ManagedSandbox& sandbox() const { return *sandbox_; }

  // Gets a process ready to become the worker. It has no command and no secret yet.
  absl::Status NewJob(const policy::SpawnPlan& plan, const WaitContext& wait) {
    ASSIGN_OR_RETURN(job_, sandbox_->runtime().NewJob(plan, wait));
    return absl::OkStatus();
  }

  absl::Status Confirm(const sandbox::WorkerSpec& spec) { return job_->Confirm(spec); }
  void Announce(const sandbox::WorkerSpec& spec) { job_->Announce(spec); }

  // The only way to start a worker, so the compiler keeps its audit record ahead of it.
  absl::StatusOr<Running> Run(const audit::Recorded& /*proof*/, const sandbox::WorkerSpec& spec,
                              const Secret& environment) {
    absl::StatusOr<sandbox::Worker> worker = job_->Run(spec, environment);
    if (worker.ok()) return Running{*std::move(worker), *job_};
    job_->Kill();
    job_->Wait().IgnoreError();
    return worker.status();
  }

  void EndJob() { job_.reset(); }

  bool created = false;  // The sandbox was made for this command.

 private:
  const std::shared_ptr<ManagedSandbox> sandbox_;
  const std::string spawn_id_;
  std::unique_ptr<sandbox::Job> job_;
};

}  // namespace spawnd::broker
