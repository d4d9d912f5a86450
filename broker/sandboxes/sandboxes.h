#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "base/daemon/mutex.h"
#include "broker/sandboxes/sandbox_use.h"

namespace spawnd::broker {

// Everything that outlives a spawn: named sandboxes, and the runtimes of backends that reuse
// theirs. Each belongs to one caller and profile, and runs only plans like the one that it was made
// for. Safe to share between threads.
class Sandboxes {
 public:
  using Backends = std::map<policy::Backend::Type, std::shared_ptr<Backend>>;

  Sandboxes(GateSetup setup, Backends backends, ServeNested serve_nested)
      : setup_(std::move(setup)),
        backends_(std::move(backends)),
        serve_nested_(std::move(serve_nested)) {}

  // Finds or makes the sandbox for the request's plan. Its caller's uid may have `limit` named
  // ones.
  absl::StatusOr<std::unique_ptr<SandboxUse>> Acquire(SandboxRequest& request, size_t limit,
                                                      const WaitContext& wait);

  // The one that has the plan's caller, profile and name, or null.
  std::shared_ptr<ManagedSandbox> Find(const policy::SpawnPlan& plan) const;
  // Oldest first.
  std::vector<std::shared_ptr<ManagedSandbox>> All() const;
  bool HasNamed() const;

  // These wait until nothing is left of what they end.
  absl::Status Stop(const policy::Caller& caller, const std::string& profile,
                    const std::string& name);
  void EndChildrenOf(const std::string& parent_id);
  // Ends them all, with a grace for what commands left running. A spawn that is still starting may
  // make another afterwards.
  void Close();

 private:
  // The caller's uid and parent, the profile, and the name.
  using Key = std::tuple<uid_t, std::string, std::string, std::string>;

  static Key KeyOf(const policy::SpawnPlan& plan);
  // Null if another command has just made one of that name.
  absl::StatusOr<std::unique_ptr<SandboxUse>> Enter(SandboxRequest& request, size_t limit,
                                                    std::shared_ptr<ManagedSandbox>& replaced);
  void Forget(const ManagedSandbox& sandbox);
  size_t EndEach(Ending why, const std::function<bool(const ManagedSandbox&)>& chosen);

  const GateSetup setup_;
  const Backends backends_;
  const ServeNested serve_nested_;
  mutable Mutex mutex_;
  std::vector<std::shared_ptr<ManagedSandbox>> all_ ABSL_GUARDED_BY(mutex_);
  std::map<Key, std::shared_ptr<ManagedSandbox>> current_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace spawnd::broker
