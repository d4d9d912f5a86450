#pragma once

#include <memory>

#include "broker/broker.h"
#include "broker/requester.h"
#include "broker/spawn/spawn_call.h"

namespace spawnd::broker {

// Takes a call from its request to its last event, on a thread of its own. `requester` must last as
// long as the call does.
void StartSpawn(Broker& broker, Requester& requester, std::shared_ptr<SpawnCall> call);

}  // namespace spawnd::broker
