#ifndef SPAWND_BROKER_BACKENDS_LOCAL_H_
#define SPAWND_BROKER_BACKENDS_LOCAL_H_

#include <memory>

#include "broker/backends/backend.h"
#include "sandbox/cgroups.h"

namespace spawnd::sandbox {
class Launcher;
}  // namespace spawnd::sandbox

namespace spawnd::broker {

// Finds a profile's home or /tmp in the broker's state, and creates it on first use.
absl::StatusOr<policy::FileId> StateDirectory(const policy::Mount& mount, const Account& worker);

// Turns plans into sandboxes on this machine.
class LocalBackend final : public Backend {
 public:
  LocalBackend();
  ~LocalBackend() override;

  // Takes over this process's cgroup if it can, and starts the launcher.
  absl::Status Start();

  absl::StatusOr<std::unique_ptr<Site>> Open(const std::string& id, const policy::SpawnPlan& plan,
                                             Interruptions interruptions) override;

  const sandbox::CgroupTree& cgroups() const { return cgroups_; }

 private:
  sandbox::CgroupTree cgroups_;
  std::unique_ptr<sandbox::Launcher> launcher_;
};

}  // namespace spawnd::broker

#endif  // SPAWND_BROKER_BACKENDS_LOCAL_H_
