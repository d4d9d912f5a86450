#pragma once

#include <map>
#include <memory>

#include "helpers/rpc/broker_link.h"
#include "helpers/rpc/connection.h"
#include "helpers/rpc/detached/spawns.h"
#include "helpers/rpc/loop.h"
#include "helpers/rpc/watch/watchers.h"

namespace spawnd::rpc {

// All of one caller's connections, and the limits that they share.
class Server {
 public:
  // `loop` and the socket to the broker outlive this.
  Server(Loop& loop, int broker);

  // Serves until the broker hangs up, and then gives the last answers a moment to leave.
  void Run();
  // One turn of that. False if there was nothing to do until `deadline`.
  bool Turn(absl::Time deadline);

  // For its connections and calls.
  Loop& loop() { return loop_; }
  BrokerLink& link() { return link_; }
  DetachedSpawns& detached() { return detached_; }
  Watchers& watchers() { return watchers_; }
  void Serve(Stream& stream);
  void Remove(CallerConnection& connection) { connections_.erase(&connection); }
  bool HasRoomForCall() const;
  void CountStreams(ssize_t change) { streams_ += change; }
  void NoteGrowth(size_t bytes) { most_held_ += bytes; }

 private:
  void Admit(const ToHelper& frame, std::vector<UniqueFd> fds);
  void ShedLoad();

  Loop& loop_;
  size_t streams_ = 0;
  size_t most_held_ = 0;  // An upper bound on the bytes that all streams hold.
  Watchers watchers_;
  BrokerLink link_;
  DetachedSpawns detached_{loop_};
  // Last: their calls use the link to the end.
  std::map<CallerConnection*, std::unique_ptr<CallerConnection>> connections_;
};

}  // namespace spawnd::rpc
