#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "base/ipc/frame.h"
#include "helpers/rpc/loop.h"
#include "helpers/rpc/messages/link.pb.h"
#include "helpers/rpc/stream.h"

namespace spawnd::rpc {

// How many of a spawn's Denied events may wait for its Started, which is always first.
inline constexpr size_t kMaxEarlyEvents = 64;

// The helper's end of link.proto. It never blocks, so the broker may.
class BrokerLink final : public Task {
 public:
  using Listener = std::function<void(const ToHelper&, std::vector<UniqueFd>)>;

  // Sees every call, also one that has been abandoned.
  class Observer {
   public:
    virtual ~Observer() = default;
    virtual void OnBegin(const ToBroker& request) = 0;
    virtual void OnFrame(const ToHelper& frame) = 0;
  };

  // `unasked` gets each new connection. `socket` and `observer` outlive this.
  BrokerLink(Loop& loop, int socket, Listener unasked, Observer& observer);
  ~BrokerLink() override { Unwatch(socket_); }

  // Begins a call, and returns its number. `listener` gets its frames, up to its Finish.
  absl::StatusOr<uint64_t> Begin(ToBroker request, Listener listener);
  void Send(const ToBroker& frame);
  // Whether the broker is so far behind that no call may begin.
  bool congested() const;
  void Cancel(uint64_t call);
  // Nobody listens to this call any more. If it has not finished, it is cancelled.
  void Abandon(uint64_t call);

  // For the listener of an `exec` whose worker has just ended. Until the result is destroyed, the
  // broker knows that its exit would lose something.
  std::shared_ptr<const void> Keep();

  size_t open_calls() const { return listeners_.size(); }
  // Whether the broker has no more to say.
  bool closed() const { return closed_; }

 private:
  void Work() override;
  void ReportKept();
  bool Receive();
  bool Dispatch(const ToHelper& frame);

  const int socket_;
  const Listener unasked_;
  Observer& observer_;
  std::map<uint64_t, Listener> listeners_;
  uint64_t last_call_ = 0;
  std::set<uint64_t> running_execs_;
  uint64_t ended_execs_ = 0;
  std::multiset<absl::Time> kept_;
  bool kept_changed_ = false;
  Buffer unsent_;
  Buffer received_;
  std::deque<UniqueFd> fds_;  // Of the frames in `received_`.
  bool closed_ = false;
};

absl::Status StatusOf(const ToHelper::Finish& finish);

// How a worker ended, by the last frame of its call. If that is an error, the broker has killed it.
v1::Exited ExitOf(const ToHelper& frame);

}  // namespace spawnd::rpc
