#pragma once

#include <sys/socket.h>

#include "absl/status/statusor.h"
#include "broker/requester.h"

namespace spawnd::broker {

// The ids that the process at the other end had when it connected or listened.
absl::StatusOr<ucred> PeerCredentials(int socket);

// Asks the kernel who is at the other end of a connection to the main socket.
absl::StatusOr<Peer> IdentifyPeer(int socket);

}  // namespace spawnd::broker
