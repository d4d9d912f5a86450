#pragma once

#include "base/ipc/process.h"
#include "broker/mediation/gate.h"

namespace spawnd::gates {
class GateReport;
}  // namespace spawnd::gates

namespace spawnd::broker {

// The broker's side of one sandbox's ssh-agent. For each connection it dials the real agent and
// hands both sockets to a spawnd-gate process, so that the broker parses no byte of the worker's
// and the gate needs to reach nothing. The gate reads a worker's bytes, so it is not trusted: only
// Drain() ever waits for it.
class AgentGate final : public Gate {
 public:
  AgentGate(const GateContext& context, UniqueFd listener)
      : context_(context), plan_(context.rules), listener_(std::move(listener)) {}

  std::vector<pollfd> Wanted() const override {
    return {{listener_.get(), POLLIN}, {reports_.get(), POLLIN}};
  }
  void Work(std::span<const pollfd> fds) override;
  void Follow(const std::shared_ptr<const PolicyTerm>& term) override;
  void Drain() override;

 private:
  const policy::SpawnPlan& plan() const { return *plan_; }
  void Accept();
  void ReadReport();
  absl::Status Connect(const UniqueFd& worker);
  absl::Status StartGate();
  void StopGate();
  // Returns whether the gate may ask for a signature.
  bool Record(const gates::GateReport& report);
  void Deny(absl::string_view reason, absl::string_view message,
            const AuditLog::Details& details = {});

  const GateContext& context_;
  std::shared_ptr<const policy::SpawnPlan> plan_;
  UniqueFd listener_;
  Process gate_;
  UniqueFd connections_;
  UniqueFd reports_;
  bool draining_ = false;
};

}  // namespace spawnd::broker
