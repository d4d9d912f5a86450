#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <tuple>
#include <vector>

#include "broker/sandboxes/backend.h"

namespace spawnd::broker {

struct Broker;
class ManagedSandbox;
struct Tenant;
enum class Ending;

// A tenant's place in a sandbox, given up when this is destroyed.
struct Lease {
  Lease(std::shared_ptr<ManagedSandbox> entered, Tenant& who)
      : managed(std::move(entered)), tenant(who) {}
  Lease(const Lease&) = delete;
  ~Lease();

  const std::shared_ptr<ManagedSandbox> managed;
  Tenant& tenant;
  bool created = false;
  std::string replaced_because;
};

// Everything that outlives a spawn: named sandboxes, and the runtimes of backends that reuse
// theirs. Each belongs to one caller and profile, and runs only plans like the one that it was made
// for. Safe to share between threads.
class Sandboxes {
 public:
  explicit Sandboxes(Broker& broker) : broker_(broker) {}

  // Finds or makes the sandbox for the tenant's plan. Its caller's uid may have `limit` named ones.
  absl::StatusOr<std::unique_ptr<Lease>> Acquire(Tenant& tenant, size_t limit,
                                                 const WaitContext& wait);

  // Oldest first.
  std::vector<std::shared_ptr<ManagedSandbox>> All() const;
  bool HasNamed() const;

  // These wait until nothing is left of what they end.
  absl::Status Stop(const policy::Caller& caller, const std::string& profile,
                    const std::string& name);
  void EndChildrenOf(const std::string& parent_id);
  // Called while spawns are left, it ends those that are stuck starting; they may make others.
  void Close();

  // For a managed that has ended.
  void Forget(const ManagedSandbox& managed);

 private:
  // The caller's uid and parent, the profile, and the name.
  using Key = std::tuple<uid_t, std::string, std::string, std::string>;

  static Key KeyOf(const policy::SpawnPlan& plan);
  absl::StatusOr<std::unique_ptr<Lease>> Enter(Tenant& tenant, size_t limit,
                                               std::shared_ptr<ManagedSandbox>& replaced);
  size_t EndEach(Ending why, const std::function<bool(const ManagedSandbox&)>& chosen);

  Broker& broker_;
  mutable std::mutex mutex_;
  std::vector<std::shared_ptr<ManagedSandbox>> all_;
  std::map<Key, std::shared_ptr<ManagedSandbox>> current_;
};

}  // namespace spawnd::broker
