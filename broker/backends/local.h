#ifndef SPAWND_BROKER_BACKENDS_LOCAL_H_
#define SPAWND_BROKER_BACKENDS_LOCAL_H_

#include <sys/resource.h>

#include <memory>

#include "absl/status/statusor.h"
#include "sandbox/cgroups.h"

namespace spawnd::policy {
struct SpawnPlan;
}
namespace spawnd::sandbox {
class Launcher;
class Sandbox;
}  // namespace spawnd::sandbox

namespace spawnd::broker {

// Turns plans into sandboxes on this machine.
class LocalBackend {
 public:
  static constexpr char kType[] = "local";

  LocalBackend();
  ~LocalBackend();

  // Takes over this process's cgroup if it can, raises its limit on open files, and starts the
  // launcher.
  absl::Status Start();

  absl::StatusOr<std::unique_ptr<sandbox::Sandbox>> Launch(const std::string& spawn_id,
                                                           const policy::SpawnPlan& plan);

  const sandbox::CgroupTree& cgroups() const { return cgroups_; }

 private:
  sandbox::CgroupTree cgroups_;
  std::unique_ptr<sandbox::Launcher> launcher_;
  rlimit worker_open_files_ = {};
};

}  // namespace spawnd::broker

#endif  // SPAWND_BROKER_BACKENDS_LOCAL_H_
