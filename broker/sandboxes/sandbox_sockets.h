#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "broker/mediation/gate.h"
#include "broker/mediation/network/network.h"
#include "broker/sandboxes/backend.h"
#include "broker/sandboxes/peer.h"

namespace spawnd::broker {

// Serves the broker's own protocol on a listener inside a sandbox, where whoever connects is
// `worker`. Destroying the result ends every spawn and named sandbox that it asked for, and waits
// for that.
using ServeNested =
    std::function<absl::StatusOr<std::unique_ptr<Gate>>(UniqueFd listener, Peer worker)>;

// Serves the sockets in one sandbox: the proxy's, the ssh-agent's and, with may_spawn, the
// broker's. One thread uses it at a time.
class SandboxSockets {
 public:
  // Whether a worker's own words can come back through them, and so into a log.
  static bool CarryText(const policy::SpawnPlan& plan);
  static bool AreNeeded(const policy::SpawnPlan& plan);

  // `id` stands for the sandbox as a caller. `context` and `network`, which may be null, outlive
  // this.
  absl::Status Listen(Runtime& runtime, GateContext& context, Network* network,
                      const ServeNested& serve_nested, const std::string& id);

  // Waits for `others`, whose `revents` it fills in, and for its own, until `deadline` at most.
  absl::Status Wait(std::span<pollfd> others, absl::Time deadline);
  // Has the gates follow a new policy or command, or else does what the last Wait() found to do.
  void Work();
  void Drain();

 private:
  void Follow();

  GateContext* context_ = nullptr;
  std::shared_ptr<const policy::SpawnPlan> born_;
  // What the gates go by. There is no term without a network or an agent.
  std::shared_ptr<const PolicyTerm> term_;
  std::string command_;
  bool undecided_ = false;  // For want of descriptors or memory.
  std::vector<std::unique_ptr<Gate>> gates_;
  std::vector<std::vector<pollfd>> events_;  // For each gate.
};

}  // namespace spawnd::broker
