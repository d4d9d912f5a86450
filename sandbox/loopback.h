#ifndef SPAWND_SANDBOX_LOOPBACK_H_
#define SPAWND_SANDBOX_LOOPBACK_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "sandbox/spec.pb.h"
#include "spawnd/unique_fd.h"

namespace spawnd::sandbox {

// Entries of SandboxSpec.listen that are not paths. A socket stays in the network that it was made
// in, whoever holds it.

inline constexpr char kTcpPrefix[] = "tcp:";
inline std::string LoopbackPort(int port) { return kTcpPrefix + std::to_string(port); }

// Only with a resident init. It answers each empty frame with one that carries a new TCP socket for
// each of IPv4 and IPv6, as far as it can make them.
inline constexpr char kSocketSource[] = "sockets";

// Fills in the LoopbackPort() entries of `listeners`, which has a place for each of the spec's.
absl::Status ListenOnLoopback(const SandboxSpec& spec, std::vector<UniqueFd>& listeners);

// Answers one request to kSocketSource.
absl::Status HandOutSockets(int source);

}  // namespace spawnd::sandbox

#endif  // SPAWND_SANDBOX_LOOPBACK_H_
