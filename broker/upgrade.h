#pragma once

#include <future>

#include "broker/accept/acceptor.h"
#include "broker/broker.h"

namespace spawnd::broker {

// The search for the broker's work, on a thread of its own because a sandbox may be slow to answer.
// It gives Registry::Idle() if there is none. Destroying it waits, so stop the broker first.
using WorkCheck = std::future<std::optional<uint64_t>>;

// If the broker's programs have been replaced and it has no work, closes it to new spawns. It must
// then stop, so that the new broker can take over. Call it now and then from the acceptor's thread.
bool GiveWayToUpgrade(Broker& broker, Acceptor& acceptor, WorkCheck& check);

}  // namespace spawnd::broker
