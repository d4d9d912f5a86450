#include "broker/session.h"

#include <sys/socket.h>

#include "base/refusal.h"

namespace spawnd::broker {
namespace {

constexpr size_t kMaxConnections = 2048;
// A caller at its limit must not make the doorway count again for every attempt.
constexpr absl::Duration kRecountInterval = absl::Milliseconds(20);

uint64_t Cookie(int socket) {
  uint64_t cookie = 0;
  socklen_t size = sizeof(cookie);
  getsockopt(socket, SOL_SOCKET, SO_COOKIE, &cookie, &size);
  return cookie;
}

}  // namespace

absl::Status Session::BeginGreeting() {
  if (Connections() >= kMaxConnections && MonotonicNow() - last_sweep_ > kRecountInterval) Sweep();
  if (Connections() >= kMaxConnections) {
    return Refuse(reason::kLimitExceeded, "a caller may have ", kMaxConnections,
                  " connections at once. Close some, or share one client.");
  }
  ++greeting_;
  return absl::OkStatus();
}

absl::Status Session::AddRpc(UniqueFd connection) {
  if (server_ == nullptr) {
    ASSIGN_OR_RETURN(server_, RpcServer::Start(service_));
  }
  rpc_connections_.push_back({connection.get(), Cookie(connection.get())});
  server_->Serve(std::move(connection));
  return absl::OkStatus();
}

bool Session::Sweep() {
  last_sweep_ = MonotonicNow();
  std::erase_if(rpc_connections_,
                [](const RpcConnection& known) { return Cookie(known.fd) != known.cookie; });
  channels_.Prune();
  return Connections() == 0 && (server_ == nullptr || server_->Drained(absl::ZeroDuration()));
}

void Session::Drain(absl::Time deadline) {
  if (server_ != nullptr) server_->Drained(deadline - MonotonicNow());
}

}  // namespace spawnd::broker
