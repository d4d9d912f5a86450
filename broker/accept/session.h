#pragma once

#include <list>
#include <map>

#include "absl/status/status.h"
#include "broker/accept/rpc_link.h"

namespace spawnd::broker {

// A count for each uid. Safe to share between threads.
class Tally {
 public:
  // Returns the new count.
  ssize_t Add(uid_t uid, ssize_t change);

 private:
  Mutex mutex_;
  std::map<uid_t, ssize_t> counts_ ABSL_GUARDED_BY(mutex_);
};

// What the sessions of the main socket and of every sandbox's share.
struct SessionSetup {
  const Spawner& spawner;
  const Queries& queries;
  RpcHelpers& helpers;
  // Of each uid with all of its workers.
  Tally connections;
  InFlightFdQuota descriptors;
};

// All of one caller's connections. Only its acceptor's thread uses it.
class Session {
 public:
  Session(SessionSetup& setup, policy::Caller who)
      : setup_(setup), requester_(std::move(who), setup.descriptors) {}
  ~Session() { setup_.connections.Add(caller().uid, -tallied_); }

  // With no group.
  const policy::Caller& caller() const { return requester_.caller; }

  // Counts a connection that has yet to say what it is, unless it cannot be served.
  absl::Status BeginGreeting();
  void EndGreeting() { --greeting_; }

  void AddRpc(UniqueFd connection, Peer peer) {
    links_.back().Serve(std::move(connection), std::move(peer));
  }
  void AddChannel(UniqueFd connection) { requester_.channels.Open(std::move(connection)); }
  void CloseChannels() { requester_.channels.Close(); }

  // Forgets closed connections, and says whether nothing is left.
  bool Sweep();

  std::list<RpcLink>& links() { return links_; }

 private:
  // Brings the uid's count of connections up to date, and returns it.
  ssize_t Retally();
  // For one more connection.
  bool HasRoom();

  SessionSetup& setup_;
  ssize_t tallied_ = 0;
  size_t greeting_ = 0;
  absl::Time last_sweep_ = absl::InfinitePast();
  Requester requester_;
  // The last is in use. The others were lost, and their spawns are ending.
  std::list<RpcLink> links_;
};

}  // namespace spawnd::broker
