#pragma once

#include <memory>

#include "broker/mediation/gate.h"
#include "broker/mediation/network/network.h"

namespace spawnd::broker {

// Gives the listener behind one of the sandbox's ports, or its kSocketSource.
using TakeListener = absl::FunctionRef<UniqueFd(const std::string& name)>;

// The broker's side of one sandbox's network. It accepts each connection, dials the other end, and
// hands both to a spawnd-proxy process, which it starts on the first. That process reads the
// worker's bytes and is not trusted: it can reach only what is dialled for it here.
absl::StatusOr<std::unique_ptr<Gate>> MakeNetworkGate(const GateContext& context, Network& network,
                                                      TakeListener take_listener);

}  // namespace spawnd::broker
