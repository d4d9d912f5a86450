#include "broker/sandboxes/local/backend.h"

#include "absl/algorithm/container.h"
#include "base/places.h"
#include "base/status.h"
#include "broker/sandboxes/local/spec.h"
#include "broker/sandboxes/persistent.h"
#include "sandbox/host/sandbox.h"

namespace spawnd::broker {
namespace {

// The job of a sandbox that its runtime owns.
class OnlyJob final : public sandbox::Job {
 public:
  explicit OnlyJob(sandbox::Sandbox& sandbox) : sandbox_(sandbox) {}
  ~OnlyJob() override { sandbox_.KillInit(); }

  void Announce(const sandbox::WorkerSpec& spec) override { sandbox_.Announce(spec); }
  absl::StatusOr<sandbox::Worker> Run(const sandbox::WorkerSpec& spec,
                                      const Secret& environment) override {
    return sandbox_.Run(spec, environment);
  }
  absl::Status Signal(const sandbox::SignalRequest& request) override {
    return sandbox_.Signal(request);
  }
  void Kill() override { sandbox_.Kill(); }
  int exit_fd() const override { return sandbox_.exit_fd(); }
  absl::StatusOr<sandbox::WorkerExit> Wait() override { return sandbox_.Wait(); }

 private:
  sandbox::Sandbox& sandbox_;
};

class SandboxRuntime final : public Runtime {
 public:
  explicit SandboxRuntime(std::unique_ptr<sandbox::Sandbox> sandbox)
      : sandbox_(std::move(sandbox)) {}

  UniqueFd TakeListener(const std::string& path) override { return sandbox_->TakeListener(path); }
  absl::StatusOr<std::unique_ptr<sandbox::Job>> NewJob(const policy::SpawnPlan&,
                                                       const WaitContext&) override {
    return std::make_unique<OnlyJob>(*sandbox_);
  }
  absl::Status Cover(const std::vector<policy::Mount>& covers) override {
    if (sandbox_->ended()) return absl::OkStatus();
    const absl::Status placed = PlaceCovers(sandbox_->mounts(), covers);
    return sandbox_->ended() ? absl::OkStatus() : placed;
  }
  int ended_fd() const override { return sandbox_->exit_fd(); }
  void Stop() override { sandbox_->KillInit(); }

 private:
  const std::unique_ptr<sandbox::Sandbox> sandbox_;
};

class LocalPersistentRuntime final : public PersistentRuntime {
 public:
  LocalPersistentRuntime(sandbox::Launcher& launcher, std::unique_ptr<sandbox::Init> init,
                         bool named)
      : PersistentRuntime(launcher, std::move(init->control), named, init->cgroup.get()),
        init_(std::move(init)) {}
  ~LocalPersistentRuntime() override { init_->KillAndWait(); }

  void Stop() override { init_->Kill(); }

 private:
  const std::unique_ptr<sandbox::Init> init_;
};

}  // namespace

std::unique_ptr<Runtime> OneCommandRuntime(std::unique_ptr<sandbox::Sandbox> sandbox) {
  return std::make_unique<SandboxRuntime>(std::move(sandbox));
}

LocalBackend::LocalBackend() = default;
LocalBackend::~LocalBackend() = default;

absl::Status LocalBackend::Start() {
  ASSIGN_OR_RETURN(std::string program, FindProgram("spawnd-launcher"));
  ASSIGN_OR_RETURN(launcher_, sandbox::Launcher::Start(std::move(program)));
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<sandbox::Cgroup>> LocalBackend::CgroupFor(
    const std::string& id, const policy::Profile& profile, sandbox::SandboxSpec& spec) {
  sandbox::ResourceLimits limits = {profile.limits.memory_bytes, profile.limits.cpus};
  // RLIMIT_NPROC needs no cgroup, but it does not count refusals, and does not hold for root.
  if (profile.limits.processes &&
      (spec.identity().uid() == 0 || absl::c_linear_search(cgroups_.enforceable(), "processes"))) {
    limits.processes = profile.limits.processes;
    spec.clear_processes();
  }
  // With @nested a worker can mount the cgroup that it is in, which must not be the broker's.
  const bool apart = cgroups_.claimed() && absl::c_linear_search(profile.syscalls.allow, "@nested");
  if (!limits.any() && !apart) return nullptr;
  return cgroups_.Create(id, limits);
}

absl::StatusOr<std::unique_ptr<sandbox::Sandbox>> LocalBackend::Launch(
    const std::string& id, const policy::SpawnPlan& plan, const WaitContext& wait) {
  ASSIGN_OR_RETURN(sandbox::SandboxSpec spec, LocalSpec(plan, /*persistent=*/false));
  ASSIGN_OR_RETURN(auto cgroup, CgroupFor(id, plan.access.profile, spec));
  return launcher_->Launch(spec, std::move(cgroup), wait);
}

absl::StatusOr<std::unique_ptr<Runtime>> LocalBackend::Open(const std::string& id,
                                                            const policy::SpawnPlan& plan,
                                                            const WaitContext& wait) {
  const bool named = !plan.sandbox.empty();
  // Only a persistent init can make the sockets that reach a published port.
  if (!named && plan.publish.empty()) {
    ASSIGN_OR_RETURN(auto sandbox, Launch(id, plan, wait));
    return OneCommandRuntime(std::move(sandbox));
  }
  ASSIGN_OR_RETURN(sandbox::SandboxSpec spec, LocalSpec(plan, /*persistent=*/true));
  ASSIGN_OR_RETURN(auto cgroup, CgroupFor(id, plan.access.profile, spec));
  ASSIGN_OR_RETURN(auto init, launcher_->StartInit(spec, std::move(cgroup), wait));
  auto runtime = std::make_unique<LocalPersistentRuntime>(*launcher_, std::move(init), named);
  RETURN_IF_ERROR(runtime->Build(spec, wait));
  return runtime;
}

}  // namespace spawnd::broker
