#ifndef SPAWND_BROKER_AGENT_GATE_H_
#define SPAWND_BROKER_AGENT_GATE_H_

#include <functional>
#include <memory>

#include "base/process.h"
#include "broker/broker.h"
#include "broker/redactor.h"
#include "policy/plan/plan.h"
#include "spawnd/v1/broker.pb.h"

namespace spawnd::gates {
class GateReport;
}  // namespace spawnd::gates

namespace spawnd::broker {

// The broker's side of one sandbox's ssh-agent. For each connection it dials the real agent and
// hands both sockets to a spawnd-gate process, so that the broker parses no byte of the worker's
// and the gate needs to reach nothing. The gate reads a worker's bytes, so it is not trusted: only
// Drain() ever waits for it.
class AgentGate {
 public:
  // Tells the caller and the audit log.
  using OnDenied = std::function<void(const v1::Denied&, const AuditLog::Details&)>;

  // `secrets` knows the worker's, which may turn up in the words that it asks to have signed.
  AgentGate(Broker& broker, const SpawnRecord& record, std::shared_ptr<const Redactor> secrets,
            UniqueFd listener, std::shared_ptr<const policy::ProtectedPaths> protected_paths,
            OnDenied on_denied);

  // Call Accept() when this is readable.
  int listener_fd() const { return listener_.get(); }
  void Accept();

  // Call ReadReport() when this is readable. It is -1 while no gate runs.
  int report_fd() const { return reports_.get(); }
  void ReadReport();

  // The worker has ended. Collects the refusals of its last requests, and stops the gate.
  void Drain();

 private:
  absl::Status Connect(const UniqueFd& worker);
  absl::Status StartGate();
  void StopGate();
  // Returns whether the gate may ask for a signature.
  bool Record(const gates::GateReport& report);
  void Deny(absl::string_view reason, absl::string_view message,
            const AuditLog::Details& details = {});

  Broker& broker_;
  const SpawnRecord& record_;
  const policy::SpawnPlan& plan_;
  const std::shared_ptr<const Redactor> secrets_;
  UniqueFd listener_;
  const std::shared_ptr<const policy::ProtectedPaths> protected_paths_;
  const OnDenied on_denied_;
  Process gate_;
  UniqueFd connections_;
  UniqueFd reports_;
  bool draining_ = false;
};

}  // namespace spawnd::broker

#endif  // SPAWND_BROKER_AGENT_GATE_H_
