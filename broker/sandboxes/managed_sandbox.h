#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <thread>

#include "broker/mediation/network/network.h"
#include "broker/sandboxes/backend.h"
#include "broker/sandboxes/sandbox_sockets.h"

namespace spawnd::broker {

// One command, as its sandbox knows it.
struct Tenant {
  const SpawnRecord& record;
  std::shared_ptr<const policy::ProtectedPaths> protected_paths;
  std::shared_ptr<const Redactor> secrets;
  // Called from another thread, and never after ManagedSandbox::Leave().
  std::function<void(const v1::Denied&)> on_denied;
  // A runtime that was made for its plan beforehand, or null.
  std::unique_ptr<Runtime> prepared;
};

// Why a sandbox ended. The audit log has these names.
enum class Ending { kFinished, kStopped, kIdle, kReplaced, kRevoked, kShutdown, kCancelled, kLost };

// Looks after one runtime from its opening to its end. A runtime that is kept between commands, or
// has sockets to serve, gets a thread. Safe to share between threads.
class ManagedSandbox : public std::enable_shared_from_this<ManagedSandbox> {
 public:
  struct State {
    SpawnRecord latest;       // With the secret names of all its commands.
    policy::Strings offered;  // By any of them.
    absl::Time last_use;
    size_t running = 0;
    bool open = false;
    bool ending = false;
  };

  // `first` has entered it. If it is `kept`, it outlasts its commands.
  ManagedSandbox(Broker& broker, Tenant& first, bool kept);
  ~ManagedSandbox();

  const std::string& id() const { return id_; }
  const policy::SpawnPlan& plan() const { return *plan_; }
  bool named() const { return !plan_->sandbox.empty(); }
  bool kept() const { return kept_; }
  absl::Time start_time() const { return start_time_; }
  State state() const;
  std::optional<Ending> ending() const;

  // For the first tenant, once. It takes the place of `replaced`, if that is not null.
  absl::Status Open(Backend& backend, const WaitContext& wait, const ManagedSandbox* replaced,
                    const std::string& why);

  // For later ones. False if it is ending, or has been retired.
  bool Enter(Tenant& tenant);
  // Waits for Open(), and gives its result.
  absl::Status AwaitOpen(const WaitContext& wait);

  // Only for a tenant, after it has opened.
  Runtime& runtime() const { return *runtime_; }
  // Null unless the profile has a proxy or ports.
  Network* network() const { return network_.get(); }

  // The tenant's worker has ended. Unless it is kept, this waits for its gates' last refusals and
  // for the spawns that it asked for.
  void Silence(Tenant& tenant);
  // The tenant has no job left.
  void Leave(Tenant& tenant);

  // It takes no more commands, and ends when those in it have.
  void Retire(const std::string& why);
  // Kills everything in it. It does not block.
  void End(Ending why, const std::string& message = "");
  // For one that is kept.
  void AwaitEnd();

 private:
  absl::StatusOr<std::unique_ptr<Runtime>> OpenRuntime(Backend& backend, const WaitContext& wait);
  absl::Status StartServing(std::unique_ptr<Runtime> runtime);
  void Serve();
  bool Step();
  void Close();
  void Deny(const v1::Denied& denied, const AuditLog::Details& details);
  void Note(Tenant& tenant);
  void EndLocked(Ending why, const std::string& message);

  Broker& broker_;
  const bool kept_;
  const std::string id_;
  const std::shared_ptr<const policy::SpawnPlan> plan_;
  const absl::Time start_time_ = absl::Now();
  const absl::Duration idle_limit_;
  const std::shared_ptr<Redactor> secrets_;
  const std::unique_ptr<Network> network_;
  std::unique_ptr<Runtime> prepared_;  // Until Open().
  std::unique_ptr<Runtime> runtime_;

  // The thread's own.
  GateContext context_;
  size_t audited_denials_ = 0;
  std::optional<SandboxSockets> services_;
  std::optional<Event> ended_;  // Set if it has a thread.
  std::thread thread_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<absl::Status> opened_;
  std::set<Tenant*> tenants_;
  std::set<Tenant*> listening_;
  SpawnRecord latest_;
  std::set<std::string> offered_;
  std::shared_ptr<const policy::ProtectedPaths> protected_paths_;
  absl::Time last_use_;
  absl::Time idle_since_;
  std::optional<std::string> retired_;
  std::optional<Ending> ending_;
  std::string message_;
  bool closed_ = false;
};

}  // namespace spawnd::broker
