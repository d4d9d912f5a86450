#pragma once

#include "broker/accept/acceptor.h"
#include "broker/broker.h"

namespace spawnd::broker {

// If the broker's programs have been replaced and it has no work, closes it to new spawns. It must
// then stop, so that the new broker can take over. Call it from the acceptor's thread.
bool GiveWayToUpgrade(Broker& broker, Acceptor& acceptor);

}  // namespace spawnd::broker
