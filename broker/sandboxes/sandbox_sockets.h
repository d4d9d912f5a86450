#pragma once

#include <memory>
#include <vector>

#include "broker/mediation/gate.h"
#include "broker/sandboxes/backend.h"

namespace spawnd::broker {

class Acceptor;
class Network;

// Serves the sockets in one sandbox: its gates, and the broker itself for a profile with may_spawn.
// One thread uses it at a time.
class SandboxSockets {
 public:
  static bool AreNeeded(const policy::SpawnPlan& plan);

  // `id` stands for the sandbox as a caller. `context` outlives this.
  SandboxSockets(const GateContext& context, std::string id);
  // Ends every spawn and named sandbox that the workers asked for, and waits for that.
  ~SandboxSockets();

  // `network` may be null, and outlives this.
  absl::Status Listen(Runtime& runtime, Network* network);

  // Waits for `others`, whose `revents` it fills in, and for its own, until `deadline` at most.
  absl::Status Wait(std::span<pollfd> others, absl::Time deadline);
  // Does what the last Wait() found to do.
  void Work();

  void Drain();

 private:
  const GateContext& context_;
  const std::string id_;
  std::vector<std::unique_ptr<Gate>> gates_;
  std::vector<std::vector<pollfd>> events_;  // For each gate.
  UniqueFd nested_listener_;
  std::unique_ptr<Acceptor> nested_;
};

}  // namespace spawnd::broker
