#ifndef SPAWND_BROKER_AUDIT_H_
#define SPAWND_BROKER_AUDIT_H_

#include <mutex>
#include <nlohmann/json_fwd.hpp>
#include <string>

#include "absl/status/status.h"
#include "broker/spawn_record.h"

namespace spawnd::v1 {
class Denied;
class Exited;
class ReloadResponse;
}  // namespace spawnd::v1

namespace spawnd::broker {

// Appends one JSON line for each event to STATE/audit/DATE.jsonl. Safe to share between threads,
// and between brokers. The format is in docs/audit.md.
class AuditLog {
 public:
  // Further fields of a record.
  using Details = std::map<std::string, std::string>;

  explicit AuditLog(const policy::BrokerFacts& facts);

  // Before the worker runs. If this fails, it must not.
  absl::Status Spawn(const SpawnRecord& spawn);

  // Before the ssh-agent is asked to sign. If this fails, it must not be.
  absl::Status Signature(const SpawnRecord& spawn, const Details& details);

  // Before a named sandbox gets its first command. It may take the place of another, for a reason.
  absl::Status SandboxStart(const SpawnRecord& first, const std::string& replaces,
                            const std::string& why);

  // Nothing can be undone if these fail, so a failure goes to the broker's diagnostics.
  void Refusal(const policy::Caller& caller, const std::string& profile, const std::string& program,
               const absl::Status& why);
  void Denied(const SpawnRecord& spawn, const v1::Denied& denied, const Details& details);
  void Exit(const SpawnRecord& spawn, const v1::Exited& exited, size_t denials);
  void SandboxEnd(const SpawnRecord& spawn, const char* cause, const std::string& message);
  void Reload(const policy::Caller& caller, const absl::Status& outcome,
              const v1::ReloadResponse& response);
  // The exit record of a spawn that was granted, but never reached its caller.
  void FailedStart(const SpawnRecord& spawn, const absl::Status& why);

 private:
  nlohmann::ordered_json Begin(const char* event, const policy::Caller& caller,
                               const std::string& profile) const;
  nlohmann::ordered_json Begin(const char* event, const SpawnRecord& spawn) const;
  absl::Status Append(const nlohmann::ordered_json& record);
  absl::Status AppendLine(std::string line);

  const std::string directory_;
  const std::string hostname_;
  std::mutex mutex_;
};

}  // namespace spawnd::broker

#endif  // SPAWND_BROKER_AUDIT_H_
