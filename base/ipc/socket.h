#pragma once

#include <poll.h>
#include <sys/socket.h>

#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "spawnd/unique_fd.h"

// Unix stream sockets and pipes. Every descriptor is close-on-exec.
namespace spawnd {

absl::StatusOr<std::pair<UniqueFd, UniqueFd>> SocketPair();

// The end to read, and the end to write.
absl::StatusOr<std::pair<UniqueFd, UniqueFd>> MakePipe();

// `flags` may be SOCK_NONBLOCK, which makes a full backlog an error instead of a wait.
absl::StatusOr<UniqueFd> ConnectUnix(const std::string& path, int flags = 0);

// A non-blocking listener at `path`, which must not exist.
absl::StatusOr<UniqueFd> ListenUnix(const std::string& path);

// Whether it has one of its events, or has hung up. It never blocks.
bool IsReady(pollfd fd);

absl::Status SetNonBlocking(int fd, bool non_blocking);

// The ids that the process at the other end had when it connected or listened.
absl::StatusOr<ucred> PeerCredentials(int socket);

// Whether the other end has closed, or either has shut the socket down.
inline bool HungUp(int socket) { return IsReady({socket}); }

}  // namespace spawnd
