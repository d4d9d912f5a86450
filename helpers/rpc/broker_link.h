#pragma once

#include <deque>
#include <functional>
#include <map>
#include <vector>

#include "base/ipc/frame.h"
#include "helpers/rpc/loop.h"
#include "helpers/rpc/messages/link.pb.h"
#include "helpers/rpc/stream.h"

namespace spawnd::rpc {

// The helper's end of link.proto. It never blocks, so the broker may.
class BrokerLink final : public Task {
 public:
  using Listener = std::function<void(const ToHelper&, std::vector<UniqueFd>)>;

  // `unasked` gets the frames of call 0. `socket` outlives this.
  BrokerLink(Loop& loop, int socket, Listener unasked);
  ~BrokerLink() override { Unwatch(socket_); }

  // Begins a call, and returns its number. `listener` gets its frames, up to its Finish.
  absl::StatusOr<uint64_t> Begin(ToBroker request, Listener listener);
  void Send(const ToBroker& frame);
  // Whether the broker is so far behind that no call may begin.
  bool congested() const;
  // Nobody listens to this call any more. If it has not finished, it is cancelled.
  void Abandon(uint64_t call);

  size_t open_calls() const { return listeners_.size(); }
  // Whether the broker has no more to say.
  bool closed() const { return closed_; }

 private:
  void Work() override;
  bool Receive();
  bool Dispatch(const ToHelper& frame);

  const int socket_;
  const Listener unasked_;
  std::map<uint64_t, Listener> listeners_;
  uint64_t last_call_ = 0;
  Buffer unsent_;
  Buffer received_;
  std::deque<UniqueFd> fds_;  // Of the frames in `received_`.
  bool closed_ = false;
};

absl::Status StatusOf(const ToHelper::Finish& finish);

}  // namespace spawnd::rpc
