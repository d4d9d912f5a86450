#ifndef SPAWND_BROKER_SUPERVISOR_H_
#define SPAWND_BROKER_SUPERVISOR_H_

#include <memory>
#include <optional>

#include "broker/agent_gate.h"
#include "broker/broker.h"
#include "broker/spawn_call.h"
#include "broker/spawn_record.h"
#include "sandbox/sandbox.h"
#include "spawnd/v1/broker.pb.h"

namespace spawnd::broker {

// Looks after one worker while it runs: serves the sockets in its sandbox, and ends it when its
// time is up, its caller goes or the broker stops.
class Supervisor {
 public:
  Supervisor(Broker& broker, const SpawnRecord& record, sandbox::Sandbox& sandbox, SpawnCall& call,
             std::shared_ptr<const policy::ProtectedPaths> protected_paths);

  // The worker has just started.
  void StartClock();

  // Returns when everything in the sandbox has ended.
  v1::Exited Run();

  size_t denials() const { return denials_; }

 private:
  // Returns whether the worker has ended.
  bool Step();
  void OnDeadline();
  void Kill(v1::Exited::Cause cause);
  void OnDenied(const v1::Denied& denied, const AuditLog::Details& details);

  Broker& broker_;
  const SpawnRecord& record_;
  sandbox::Sandbox& sandbox_;
  SpawnCall& call_;
  std::optional<AgentGate> agent_;
  absl::Time start_;
  absl::Time deadline_ = absl::InfiniteFuture();
  v1::Exited::Cause cause_ = v1::Exited::CAUSE_FINISHED;
  bool killed_ = false;
  size_t denials_ = 0;
};

}  // namespace spawnd::broker

#endif  // SPAWND_BROKER_SUPERVISOR_H_
