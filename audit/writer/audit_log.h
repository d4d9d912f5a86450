#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "absl/status/status.h"
#include "audit/writer/retention.h"
#include "audit/writer/spawn_record.h"
#include "base/daemon/mutex.h"
#include "base/daemon/wait.h"

namespace spawnd::v1 {
class Approval;
class Denied;
class Exited;
class Notice;
class ReloadResponse;
}  // namespace spawnd::v1

namespace spawnd::audit {

class AuditStore;

// What a sandbox's proxy has carried: `count` requests with a secret or, with no `name`,
// connections.
struct Traffic {
  std::string name, id, source;
  std::string host;
  uint32_t port = 0;
  std::string method, path;
  uint32_t status = 0;
  policy::Strings refs;
  uint64_t count = 0, bytes_sent = 0, bytes_received = 0;
  absl::Time since;
  bool first = false;  // The secret's first request to that host, which is still to be sent.
};

// Proof that a spawn's record is in the log. No worker starts without one.
class Recorded {
  friend class AuditLog;
  explicit Recorded() = default;
};

// Makes one record for each event, for the log in STATE/audit. Safe to share between threads,
// and between brokers. The format is in docs/audit.md.
class AuditLog {
 public:
  // Further fields of a record.
  using Details = std::map<std::string, std::string>;

  AuditLog(const policy::BrokerConfig& config, const Retention& retention);
  ~AuditLog();

  static std::shared_ptr<const PolicyVersion> VersionOf(const policy::Policy& policy,
                                                        const policy::BrokerConfig& config,
                                                        absl::Time load_time);

  absl::Status StartUpkeep();

  // Whether a flood is being held back, which a new broker would forget.
  bool IsStrained();

  // Archives and records a policy. If this fails, each spawn under it tries again or is refused.
  void Loaded(const PolicyVersion& policy);

  // Before a spawn is decided. It holds back a caller that has used its share of the log.
  absl::Status Pace(const policy::Caller& caller, const WaitContext& wait);

  // Before the worker runs. If this fails, it must not.
  absl::StatusOr<Recorded> Spawn(const SpawnRecord& spawn);

  // Before the ssh-agent is asked to sign. If this fails, it must not be.
  absl::Status Signature(const SpawnRecord& spawn, const Details& details);

  // If this fails for a first request, that must not be sent.
  absl::Status Carried(const SpawnRecord& spawn, const Traffic& traffic);

  // Before a change to what is kept for a caller, such as "share". If this fails, it must not be
  // made.
  absl::Status Change(const char* event, const PolicyVersion* policy, const policy::Caller& caller,
                      const std::string& profile, const Details& details);

  // A question, or with an outcome its answer, which `approver` gave unless that is null. If this
  // fails, the question must not be put, nor the approval given. Any other answer stands.
  absl::Status Approval(const SpawnRecord& asker, const v1::Approval& approval,
                        const policy::Caller* approver);

  // Before a named sandbox gets its first command. It may take the place of another, for a reason.
  absl::Status SandboxStart(const SpawnRecord& first, const std::string& replaces,
                            const std::string& why);

  // Nothing can be undone if these fail, so a failure goes to the broker's diagnostics.
  void Refusal(const PolicyVersion* policy, const policy::Caller& caller,
               const std::string& profile, const std::string& program, const absl::Status& why);
  void Denied(const SpawnRecord& spawn, const v1::Denied& denied, const Details& details);
  void Notice(const SpawnRecord& spawn, const v1::Notice& notice);
  void Exit(const SpawnRecord& spawn, const v1::Exited& exited, size_t denials);
  void SandboxEnd(const SpawnRecord& spawn, const char* cause, const std::string& message);
  void Reload(const PolicyVersion* policy, const absl::Status& outcome,
              const v1::ReloadResponse& response);
  // The exit record of a spawn that was granted, but never reached its caller.
  void FailedStart(const SpawnRecord& spawn, const absl::Status& why);

  std::string UserName(const policy::Caller& caller);

 private:
  nlohmann::ordered_json Begin(const char* event, const PolicyVersion* policy,
                               const policy::Caller& caller, const std::string& user,
                               const std::string& profile) const;
  nlohmann::ordered_json Begin(const char* event, const SpawnRecord& spawn);
  // Its line, with the labels last. If that is long and its caller's budget is spent, it is cut.
  std::string WithLabels(nlohmann::ordered_json& record, const SpawnRecord& spawn);
  // For a record that a caller can cause at no cost.
  void NoteIfAffordable(const nlohmann::ordered_json& record, const PolicyVersion* policy);

  const policy::BrokerConfig& config_;
  const std::unique_ptr<AuditStore> store_;
  Mutex mutex_;
  std::map<uid_t, std::string> user_names_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace spawnd::audit
