#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>

#include "audit/writer/audit_log.h"
#include "broker/sandboxes/guard/session.h"
#include "broker/sandboxes/managed_sandbox.h"

namespace spawnd::broker {

// The broker's spawnd-git helpers: one for each caller, profile and workspace, kept for a minute
// after its last command. Safe to share between threads.
class Guards {
 public:
  // The arguments outlive this.
  Guards(const policy::BrokerConfig& config, LocalBackend& backend, AuditLog& audit)
      : config_(config), backend_(backend), audit_(audit) {}
  ~Guards() { Close(); }

  // Null if the spawn needs none.
  std::unique_ptr<GuardSession> Begin(const policy::SpawnPlan& plan);

  // Keeps a session going until the named sandbox ends, unless it has one already that watches the
  // same paths. None takes an earlier one's place: a new helper takes every risk for the person's.
  bool Watches(const GuardSession& session, const ManagedSandbox& sandbox);
  void Linger(std::unique_ptr<GuardSession> session, std::shared_ptr<ManagedSandbox> sandbox);

  // Finishes the checks of brokers that were killed.
  void Recover();

  // With a helper of its own, for settings that an earlier one had.
  absl::StatusOr<std::unique_ptr<GuardSession>> Reopen(const git::Settings& settings,
                                                       const git::Begin& begin);
  absl::StatusOr<git::Settings> StoredSettings(const std::string& name) const;

  void EndIdle();
  // Continues each helper that something has stopped.
  void Resume();
  // Waits for the lingering sessions, whose sandboxes must be ending, and ends the helpers.
  void Close();

 private:
  struct Entry {
    std::shared_ptr<GuardHelper> helper;
    absl::Time last_use;
  };

  void ExpireUntilEmpty();
  void Serve(GuardSession& session, ManagedSandbox& sandbox);

  const policy::BrokerConfig& config_;
  LocalBackend& backend_;
  AuditLog& audit_;
  Mutex mutex_;
  CondVar changed_;
  std::map<std::string, Entry> helpers_ ABSL_GUARDED_BY(mutex_);  // By their settings.
  std::set<std::string> lingering_ ABSL_GUARDED_BY(mutex_);       // By LingerKey().
  bool expiring_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace spawnd::broker
