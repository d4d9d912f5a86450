#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "broker/requester.h"
#include "broker/rpc_server.h"
#include "broker/spawn/service.h"

namespace spawnd::broker {

// All of one caller's connections. Only its acceptor's thread uses it.
class Session {
 public:
  Session(Broker& broker, Peer peer);
  ~Session();

  const policy::Caller& caller() const { return requester_.caller; }

  // Counts a connection that has yet to say what it is, unless it cannot be served.
  absl::Status BeginGreeting();
  void EndGreeting() { --greeting_; }

  void AddRpc(UniqueFd connection);
  void AddChannel(UniqueFd connection) { requester_.channels.Open(std::move(connection)); }

  // Forgets closed connections, and says whether nothing is left.
  bool Sweep();

  // Gives answers that are on their way until `deadline` to leave.
  void Drain(absl::Time deadline);

 private:
  // gRPC owns the descriptor and does not say when it closes it. The number may be reused; the
  // socket's cookie never is.
  struct RpcConnection {
    int fd;
    uint64_t cookie;
  };

  size_t Connections() const {
    return greeting_ + rpc_connections_.size() + requester_.channels.size();
  }

  // Brings the uid's tally up to date, and returns it.
  ssize_t Retally();
  // For one more connection.
  bool HasRoom();

  Tally& tally_;
  ssize_t tallied_ = 0;
  size_t greeting_ = 0;
  std::vector<RpcConnection> rpc_connections_;
  absl::Time last_sweep_ = absl::InfinitePast();
  Requester requester_;
  Service service_;
  // Last: its end waits for the spawns that use the members above.
  std::unique_ptr<RpcServer> server_;
};

}  // namespace spawnd::broker
