#ifndef SPAWND_BROKER_NETWORK_NETWORK_GATE_H_
#define SPAWND_BROKER_NETWORK_NETWORK_GATE_H_

#include <memory>

#include "broker/backends/backend.h"
#include "broker/gate.h"
#include "broker/network/network.h"

namespace spawnd::broker {

// The broker's side of one sandbox's network. It accepts each connection, dials the other end, and
// hands both to a spawnd-proxy process, which it starts on the first. That process reads the
// worker's bytes and is not trusted: it can reach only what is dialled for it here.
absl::StatusOr<std::unique_ptr<Gate>> MakeNetworkGate(const GateContext& context, Network& network,
                                                      Site& site);

}  // namespace spawnd::broker

#endif  // SPAWND_BROKER_NETWORK_NETWORK_GATE_H_
