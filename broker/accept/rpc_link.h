#pragma once

#include <map>
#include <memory>
#include <thread>
#include <vector>

#include "broker/accept/channels.h"
#include "broker/accept/rpc_helpers.h"
#include "broker/spawn/queries.h"
#include "broker/spawn/spawner.h"
#include "helpers/rpc/messages/link.pb.h"

namespace spawnd::broker {

// What all of one caller's calls share. Its groups belong to each connection, so that a new login
// finds the detached spawns of an earlier one.
struct Requester {
  Requester(policy::Caller who, InFlightFdQuota& quota)
      : caller(std::move(who)), channels(caller, quota) {}

  const policy::Caller caller;
  Channels channels;
  Turnstile launching;
};

// The broker's end of one caller's spawnd-rpc, with a thread that reads it. Whatever the helper
// asks is asked as the peer of an open connection, so one that is subverted gains nothing. Only
// that thread ever waits for the helper. Safe to share between threads.
class RpcLink {
 public:
  // The references outlive this.
  RpcLink(RpcHelper helper, Requester& requester, const Spawner& spawner, const Queries& queries)
      : helper_(std::move(helper)), requester_(requester), spawner_(spawner), queries_(queries) {}
  // Kills the helper, cancels its calls, and waits until their spawns have ended.
  ~RpcLink();

  absl::Status Start();

  // Hands over a connection from which nothing has been read.
  void Serve(UniqueFd connection, Peer peer);
  // Forgets the connections that have closed.
  void Prune();
  // Each holds a descriptor of the broker's.
  size_t connections() const;
  // Whether it is working on a call.
  bool has_calls() const;
  // When the latest worker ended whose exit or output only the helper has, by MonotonicNow(). The
  // infinite past if there is none.
  absl::Time last_kept() const;
  // Whether the helper has ended or broken the protocol. Its connections and calls end then.
  bool lost() const;

  // Whether it can take a new connection.
  bool serving() const;

  // Ends the helper, without waiting.
  void Close();
  // Has the helper exit once every call is answered.
  void Drain();
  void AwaitLost(absl::Time deadline);

  // For its calls.
  void Post(const rpc::ToHelper& frame, std::vector<SharedFd> fds = {});
  void Finish(uint64_t call, const absl::Status& status, const google::protobuf::Message* reply);
  void NoteSpawn(uint64_t call, const std::string& spawn_id);
  // The worker of an `exec` has ended. The helper has its output, until it says otherwise.
  void NoteEnd();
  void Forget(uint64_t call);

 private:
  struct Connection {
    SharedFd socket;
    Peer peer;
    bool watching = false;  // It is told of questions.
  };
  struct OpenCall {
    Event* cancelled = nullptr;  // Null for one that cannot be.
    std::string spawn_id;        // Once it has started.
  };

  void Run();
  absl::Status Step();
  absl::Status Dispatch(rpc::ToBroker& frame);
  absl::Status Begin(rpc::ToBroker& frame, const Peer& peer);
  absl::Status Open(uint64_t call);
  absl::Status Signal(uint64_t call, const policy::Caller& caller,
                      const v1::SignalRequest& request);
  void Control(const rpc::ToBroker& frame);
  void Watch(uint64_t connection);
  void Tell(Approvals::View view);
  template <typename Reply>
  void Answer(uint64_t call, const absl::StatusOr<Reply>& reply) {
    Finish(call, reply.status(), reply.ok() ? &*reply : nullptr);
  }
  bool IsBehind() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const RpcHelper helper_;
  Requester& requester_;
  const Spawner& spawner_;
  const Queries& queries_;
  const UniqueFd wake_{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
  std::thread thread_;

  mutable Mutex mutex_;
  CondVar changed_;
  Outbox outbox_ ABSL_GUARDED_BY(mutex_);
  // Copies, so that the broker counts and ends them without the helper's word.
  std::map<uint64_t, Connection> connections_ ABSL_GUARDED_BY(mutex_);
  uint64_t next_connection_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t ends_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Time last_kept_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  // Those that are being served on other threads.
  std::map<uint64_t, OpenCall> calls_ ABSL_GUARDED_BY(mutex_);
  bool draining_ ABSL_GUARDED_BY(mutex_) = false;
  bool lost_ ABSL_GUARDED_BY(mutex_) = false;
  std::atomic<bool> dispatching_ = false;
  std::atomic<size_t> stops_ = 0;  // Calls that are waiting for a named sandbox to end.
};

}  // namespace spawnd::broker
