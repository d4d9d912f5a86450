#ifndef SPAWND_BROKER_BACKENDS_LOCAL_H_
#define SPAWND_BROKER_BACKENDS_LOCAL_H_

#include <memory>

#include "broker/backends/backend.h"
#include "sandbox/cgroups.h"

namespace spawnd::sandbox {
class Launcher;
class Sandbox;
}  // namespace spawnd::sandbox

namespace spawnd::broker {

std::unique_ptr<Site> OneCommandSite(std::unique_ptr<sandbox::Sandbox> sandbox);

// Turns plans into sandboxes on this machine.
class LocalBackend final : public Backend {
 public:
  LocalBackend();
  ~LocalBackend() override;

  // Takes over this process's cgroup if it can, and starts the launcher.
  absl::Status Start();

  absl::StatusOr<std::unique_ptr<Site>> Open(const std::string& id, const policy::SpawnPlan& plan,
                                             Interruptions interruptions) override;

  // The sandbox for a plan with no name and no published port.
  absl::StatusOr<std::unique_ptr<sandbox::Sandbox>> Launch(const std::string& id,
                                                           const policy::SpawnPlan& plan);

  const sandbox::CgroupTree& cgroups() const { return cgroups_; }

 private:
  // Null if it needs none.
  absl::StatusOr<std::unique_ptr<sandbox::Cgroup>> CgroupFor(const std::string& id,
                                                             const policy::Profile& profile);

  sandbox::CgroupTree cgroups_;
  std::unique_ptr<sandbox::Launcher> launcher_;
};

}  // namespace spawnd::broker

#endif  // SPAWND_BROKER_BACKENDS_LOCAL_H_
