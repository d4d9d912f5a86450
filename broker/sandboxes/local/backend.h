#pragma once

#include <memory>

#include "broker/sandboxes/backend.h"
#include "sandbox/host/cgroups.h"

namespace spawnd::sandbox {
class Launcher;
class Sandbox;
}  // namespace spawnd::sandbox

namespace spawnd::broker {

std::unique_ptr<Runtime> OneCommandRuntime(std::unique_ptr<sandbox::Sandbox> sandbox);

// Turns plans into sandboxes on this machine.
class LocalBackend final : public Backend {
 public:
  // Takes over this process's cgroup if it can, so it comes before any other process is started.
  LocalBackend();
  ~LocalBackend() override;

  // Starts the launcher.
  absl::Status Start();

  absl::StatusOr<std::unique_ptr<Runtime>> Open(const std::string& id,
                                                const policy::SpawnPlan& plan,
                                                const WaitContext& wait) override;

  // The sandbox for a plan with no name and no published port.
  absl::StatusOr<std::unique_ptr<sandbox::Sandbox>> Launch(const std::string& id,
                                                           const policy::SpawnPlan& plan,
                                                           const WaitContext& wait = {});

  sandbox::Launcher& launcher() { return *launcher_; }
  const sandbox::CgroupTree& cgroups() const { return cgroups_; }

 private:
  // Null if it needs none. A limit that it enforces is taken out of `spec`.
  absl::StatusOr<std::unique_ptr<sandbox::Cgroup>> CgroupFor(const std::string& id,
                                                             const policy::Profile& profile,
                                                             sandbox::SandboxSpec& spec);

  const sandbox::CgroupTree cgroups_ = sandbox::CgroupTree::Claim();
  std::unique_ptr<sandbox::Launcher> launcher_;
};

}  // namespace spawnd::broker
