#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/daemon/event.h"
#include "spawnd/unique_fd.h"

namespace spawnd::broker {

// Every socket here is non-blocking and close-on-exec. An address is written as by inet_ntop.

// Through the system's resolver. It may take long.
absl::StatusOr<std::vector<std::string>> LookUp(const std::string& name);

UniqueFd NewTcpSocket(int family);

// Whether one of this machine's interfaces has it, or that cannot be told.
bool IsOwnAddress(const std::string& address);

// Binds it to 127.0.0.1 in its own network.
bool BindToLoopback(int socket, int port);

// Connects to the first address that answers, starting on the next while one is slow.
absl::StatusOr<UniqueFd> ConnectTcp(const std::vector<std::string>& addresses, int port,
                                    absl::FunctionRef<UniqueFd(int family)> new_socket,
                                    const Event& given_up);

// Listens on 127.0.0.1, and on ::1 if the machine has it: "localhost" may mean either. A `port` of
// 0 becomes the one that was picked.
absl::StatusOr<std::vector<UniqueFd>> ListenOnHost(int& port);

// The kernel's word on who made the other end of a connection over the host's loopback.
absl::StatusOr<uid_t> OwnerOfPeer(int connection);

}  // namespace spawnd::broker
