#include "broker/sandboxes/sandbox_sockets.h"

#include "broker/mediation/agent_gate.h"
#include "broker/mediation/network/network_gate.h"
#include "policy/model/routes.h"

namespace spawnd::broker {

bool SandboxSockets::CarryText(const policy::SpawnPlan& plan) {
  const policy::Profile& profile = plan.access.profile;
  return profile.network.mode == policy::Network::Mode::kProxy ||
         profile.ssh_agent.mode != policy::SshAgent::Mode::kOff || !profile.may_spawn.empty();
}

bool SandboxSockets::AreNeeded(const policy::SpawnPlan& plan) {
  return CarryText(plan) || policy::HasNetworkGate(plan.access.profile);
}

absl::Status SandboxSockets::Listen(Runtime& runtime, GateContext& context, Network* network,
                                    const ServeNested& serve_nested, const std::string& id) {
  context_ = &context;
  born_ = context.rules = context.record.plan;
  const auto take = [&runtime](const std::string& name) { return runtime.TakeListener(name); };
  if (network != nullptr) {
    ASSIGN_OR_RETURN(auto gate, MakeNetworkGate(context, *network, take));
    gates_.push_back(std::move(gate));
  }
  const policy::Access& access = context.record.plan->access;
  if (access.profile.ssh_agent.mode != policy::SshAgent::Mode::kOff) {
    gates_.push_back(std::make_unique<AgentGate>(context, take(kAgentSocket)));
  }
  // Nested spawns need no term: each is judged as it is asked for.
  if (!gates_.empty()) Follow();
  if (access.profile.may_spawn.empty()) return absl::OkStatus();
  // Only this sandbox has the socket, so whoever connects is one of its workers.
  Peer worker = {.caller = access.caller, .secrets = context.secrets};
  worker.caller.parent = context.record.plan;
  worker.caller.parent_id = id;
  ASSIGN_OR_RETURN(auto nested, serve_nested(take(kBrokerSocket), std::move(worker)));
  gates_.push_back(std::move(nested));
  return absl::OkStatus();
}

absl::Status SandboxSockets::Wait(std::span<pollfd> others, absl::Time deadline) {
  std::vector<pollfd> fds(others.begin(), others.end());
  events_.clear();
  for (const auto& gate : gates_) {
    const std::vector<pollfd>& wanted = events_.emplace_back(gate->Wanted());
    fds.insert(fds.end(), wanted.begin(), wanted.end());
    deadline = std::min(deadline, gate->deadline());
  }
  if (term_ != nullptr) fds.push_back({term_->over.fd(), POLLIN});
  RETURN_IF_ERROR(PollUntil(fds, deadline));
  auto next = fds.begin();
  for (pollfd& fd : others) fd = *next++;
  for (std::vector<pollfd>& events : events_) {
    for (pollfd& fd : events) fd = *next++;
  }
  return absl::OkStatus();
}

void SandboxSockets::Follow() {
  const auto old = std::exchange(term_, context_->setup.current_term());
  if (command_ != context_->record.id) context_->rules = context_->record.plan;
  command_ = context_->record.id;
  context_->version = term_->policy;
  undecided_ = absl::IsResourceExhausted(term_->policy->Apply(born_->access.profile, *context_));
  for (const auto& gate : gates_) gate->Follow(old != nullptr ? old : term_);
}

void SandboxSockets::Work() {
  if (term_ != nullptr && (term_->over.raised() || command_ != context_->record.id))
    return Follow();
  if (undecided_) Follow();
  for (size_t i = 0; i < events_.size(); ++i) gates_[i]->Work(events_[i]);
}

void SandboxSockets::Drain() {
  for (const auto& gate : gates_) gate->Drain();
  term_.reset();
}

}  // namespace spawnd::broker
