#include "broker/sandboxes/sandbox_sockets.h"

#include "broker/accept/acceptor.h"
#include "broker/broker.h"
#include "broker/mediation/agent_gate.h"
#include "broker/mediation/network/network_gate.h"

namespace spawnd::broker {

bool SandboxSockets::AreNeeded(const policy::SpawnPlan& plan) {
  const policy::Profile& profile = plan.access.profile;
  return Network::IsNeeded(plan) || profile.ssh_agent.mode != policy::SshAgent::Mode::kOff ||
         !profile.may_spawn.empty();
}

SandboxSockets::SandboxSockets(const GateContext& context, std::string id)
    : context_(context), id_(std::move(id)) {}

SandboxSockets::~SandboxSockets() {
  if (nested_ == nullptr) return;
  nested_.reset();
  context_.broker.sandboxes.EndChildrenOf(id_);
}

absl::Status SandboxSockets::Listen(Runtime& runtime, Network* network) {
  if (network != nullptr) {
    ASSIGN_OR_RETURN(auto gate, MakeNetworkGate(context_, *network, runtime));
    gates_.push_back(std::move(gate));
  }
  const policy::Access& access = context_.record.plan->access;
  if (access.profile.ssh_agent.mode != policy::SshAgent::Mode::kOff) {
    gates_.push_back(std::make_unique<AgentGate>(context_, runtime.TakeListener(kAgentSocket)));
  }
  if (access.profile.may_spawn.empty()) return absl::OkStatus();
  // Only this sandbox has the socket, so whoever connects is one of its workers.
  Peer worker = {.caller = access.caller, .secrets = context_.secrets};
  worker.caller.parent = context_.record.plan;
  worker.caller.parent_id = id_;
  nested_listener_ = runtime.TakeListener(kBrokerSocket);
  ASSIGN_OR_RETURN(nested_,
                   Acceptor::Open(context_.broker, nested_listener_.get(),
                                  [worker](int) -> absl::StatusOr<Peer> { return worker; }));
  return absl::OkStatus();
}

absl::Status SandboxSockets::Wait(std::span<pollfd> others, absl::Time deadline) {
  std::vector<pollfd> fds(others.begin(), others.end());
  events_.clear();
  for (const auto& gate : gates_) {
    const std::vector<pollfd>& wanted = events_.emplace_back(gate->Wanted());
    fds.insert(fds.end(), wanted.begin(), wanted.end());
  }
  if (nested_ != nullptr) {
    fds.push_back({nested_->fd(), POLLIN});
    deadline = std::min(deadline, nested_->deadline());
  }
  RETURN_IF_ERROR(PollUntil(fds, deadline));
  auto next = fds.begin();
  for (pollfd& fd : others) fd = *next++;
  for (std::vector<pollfd>& events : events_) {
    for (pollfd& fd : events) fd = *next++;
  }
  return absl::OkStatus();
}

void SandboxSockets::Work() {
  for (size_t i = 0; i < events_.size(); ++i) gates_[i]->Work(events_[i]);
  if (nested_ != nullptr) nested_->Work();
}

void SandboxSockets::Drain() {
  for (const auto& gate : gates_) gate->Drain();
}

}  // namespace spawnd::broker
