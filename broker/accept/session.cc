#include "broker/accept/session.h"

#include <fcntl.h>
#include <sys/socket.h>

#include "base/refusal.h"
#include "broker/broker.h"

namespace spawnd::broker {
namespace {

constexpr ssize_t kMaxConnections = 2048;
constexpr ssize_t kMaxConnectionsPerUid = 8192;
// A caller at its limit must not make the acceptor count again for every attempt.
constexpr absl::Duration kRecountInterval = absl::Milliseconds(20);

uint64_t Cookie(int socket) {
  uint64_t cookie = 0;
  socklen_t size = sizeof(cookie);
  getsockopt(socket, SOL_SOCKET, SO_COOKIE, &cookie, &size);
  return cookie;
}

}  // namespace

Session::Session(Broker& broker, Peer peer)
    : tally_(broker.connections),
      requester_(std::move(peer), broker.unread),
      service_(broker, requester_) {}

Session::~Session() {
  // gRPC would wait for ever on a write to a caller that has stopped reading.
  for (const RpcConnection& known : rpc_connections_) {
    const UniqueFd same(fcntl(known.fd, F_DUPFD_CLOEXEC, 0));
    if (Cookie(same.get()) == known.cookie) shutdown(same.get(), SHUT_RDWR);
  }
  tally_.Add(caller().uid, -tallied_);
}

ssize_t Session::Retally() {
  const ssize_t own = Connections();
  return tally_.Add(caller().uid, own - std::exchange(tallied_, own));
}

bool Session::HasRoom() {
  const ssize_t all = Retally();
  // Whatever its workers do, the caller outside can still get in to stop them.
  const bool inside = caller().parent != nullptr || caller().escaped;
  return tallied_ < kMaxConnections && all < kMaxConnectionsPerUid - (inside ? kMaxConnections : 0);
}

absl::Status Session::BeginGreeting() {
  if (!HasRoom() && MonotonicNow() - last_sweep_ > kRecountInterval) Sweep();
  if (!HasRoom()) {
    return Refuse(reason::kLimitExceeded, "a caller may have ", kMaxConnections,
                  " connections at once, and ", kMaxConnectionsPerUid,
                  " with all of its workers. Close some, or share one client.");
  }
  // Now, while a refusal can still reach the caller on its channel.
  if (server_ == nullptr) {
    ASSIGN_OR_RETURN(server_, RpcServer::Start(service_));
  }
  ++greeting_;
  return absl::OkStatus();
}

void Session::AddRpc(UniqueFd connection) {
  rpc_connections_.push_back({connection.get(), Cookie(connection.get())});
  server_->Serve(std::move(connection));
}

bool Session::Sweep() {
  last_sweep_ = MonotonicNow();
  std::erase_if(rpc_connections_,
                [](const RpcConnection& known) { return Cookie(known.fd) != known.cookie; });
  requester_.channels.Prune();
  Retally();
  return Connections() == 0 && (server_ == nullptr || server_->Drained(absl::ZeroDuration()));
}

void Session::Drain(absl::Time deadline) {
  if (server_ != nullptr) server_->Drained(deadline - MonotonicNow());
}

}  // namespace spawnd::broker
