#ifndef SPAWND_BROKER_SUPERVISOR_H_
#define SPAWND_BROKER_SUPERVISOR_H_

#include <memory>
#include <optional>

#include "broker/agent_gate.h"
#include "broker/broker.h"
#include "broker/doorway.h"
#include "broker/spawn_call.h"
#include "broker/spawn_record.h"
#include "sandbox/sandbox.h"
#include "spawnd/v1/broker.pb.h"

namespace spawnd::broker {

// Looks after one worker while it runs: serves the sockets in its sandbox, and ends it when its
// time is up, its caller goes or the broker stops.
class Supervisor final : public Registry::Control {
 public:
  Supervisor(Broker& broker, const SpawnRecord& record, sandbox::Sandbox& sandbox, SpawnCall& call)
      : broker_(broker), record_(record), sandbox_(sandbox), call_(call) {}

  // Takes over the sockets in the sandbox. `secrets` knows the worker's.
  absl::Status Listen(std::shared_ptr<const policy::ProtectedPaths> protected_paths,
                      std::shared_ptr<const Redactor> secrets);

  absl::Status Signal(int signal, bool process_group) override;
  void Revoke() override;

  // The worker has just started.
  void StartClock();

  // Returns when everything in the sandbox has ended, and so has every spawn that it asked for.
  v1::Exited Run();

  size_t denials() const { return denials_; }

 private:
  // Returns whether the worker has ended.
  bool Step();
  v1::Exited::Cause CauseOf(const v1::Exited& exited, const absl::Status& init) const;
  void OnDeadline();
  void Kill(v1::Exited::Cause cause);
  void OnDenied(const v1::Denied& denied, const AuditLog::Details& details);

  Broker& broker_;
  const SpawnRecord& record_;
  sandbox::Sandbox& sandbox_;
  SpawnCall& call_;
  std::optional<AgentGate> agent_;
  UniqueFd nested_listener_;
  std::unique_ptr<Doorway> nested_;
  std::atomic<bool> revoked_ = false;
  absl::Time start_;
  absl::Time deadline_ = absl::InfiniteFuture();
  v1::Exited::Cause cause_ = v1::Exited::CAUSE_FINISHED;
  bool killed_ = false;
  size_t denials_ = 0;
};

}  // namespace spawnd::broker

#endif  // SPAWND_BROKER_SUPERVISOR_H_
