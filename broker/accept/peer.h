#pragma once

#include <sys/socket.h>

#include "absl/status/statusor.h"
#include "broker/sandboxes/peer.h"

namespace spawnd::broker {

// Asks the kernel who is at the other end of a connection to the main socket.
absl::StatusOr<Peer> IdentifyPeer(int socket);

}  // namespace spawnd::broker
