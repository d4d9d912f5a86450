#include "broker/accept/rpc_link.h"

#include <sys/socket.h>

#include "absl/cleanup/cleanup.h"
#include "base/daemon/log.h"
#include "base/daemon/thread.h"
#include "base/ipc/socket.h"
#include "broker/accept/rpc_spawn_call.h"
#include "proto/checks.h"
#include "proto/constants.h"

namespace spawnd::broker {
namespace {

// A helper with this much to read is not read either, and misses Denied events.
constexpr size_t kMaxUnreadBytes = 1 << 20;
constexpr size_t kMaxUnreadFrames = 1024;
// Each takes a thread.
constexpr size_t kMaxStops = 2048;
constexpr absl::Duration kSendRetryInterval = absl::Milliseconds(20);

}  // namespace

RpcLink::~RpcLink() {
  Close();
  if (thread_.joinable()) thread_.join();
  queries_.approvals.Listen(this, nullptr);
  const MutexLock lock(mutex_);
  while (!calls_.empty()) changed_.Wait(mutex_);
}

absl::Status RpcLink::Start() {
  if (!wake_.valid()) {
    return Refuse(reason::kLimitExceeded,
                  "the broker has too many open files. Wait for spawns to end.");
  }
  ASSIGN_OR_RETURN(thread_, StartThread([this] { Run(); }));
  return absl::OkStatus();
}

void RpcLink::Serve(UniqueFd connection, Peer peer) {
  const SharedFd shared = Share(std::move(connection));
  rpc::ToHelper frame;
  if (!policy::IsOwner(peer.caller, queries_.config)) {
    auto& groups = *frame.mutable_connection()->mutable_groups();
    groups.Add(peer.caller.groups.begin(), peer.caller.groups.end());
    groups.Add(peer.caller.gid);
  }
  MutexLock lock(mutex_);
  if (lost_) return;
  frame.mutable_connection()->set_number(next_connection_);
  connections_[next_connection_++] = {shared, std::move(peer)};
  lock.Unlock();
  Post(frame, {shared});
}

void RpcLink::Prune() {
  const MutexLock lock(mutex_);
  // One that is still in the outbox counts, closed or not.
  std::erase_if(connections_, [](const auto& keyed) {
    return keyed.second.socket.use_count() == 1 && HungUp(keyed.second.socket->get());
  });
}

size_t RpcLink::connections() const {
  const MutexLock lock(mutex_);
  return connections_.size();
}

bool RpcLink::has_calls() const {
  const MutexLock lock(mutex_);
  return dispatching_ || !calls_.empty();
}

absl::Time RpcLink::last_kept() const {
  const MutexLock lock(mutex_);
  return lost_ ? absl::InfinitePast() : last_kept_;
}

bool RpcLink::lost() const {
  const MutexLock lock(mutex_);
  return lost_;
}

bool RpcLink::serving() const {
  const MutexLock lock(mutex_);
  return !lost_ && !draining_;
}

void RpcLink::Close() {
  Drain();
  shutdown(helper_.socket.get(), SHUT_RDWR);
}

void RpcLink::Drain() {
  const MutexLock lock(mutex_);
  draining_ = true;
  eventfd_write(wake_.get(), 1);
}

void RpcLink::AwaitLost(absl::Time deadline) {
  const MutexLock lock(mutex_);
  while (!lost_ && MonotonicNow() < deadline) changed_.Wait(mutex_, deadline - MonotonicNow());
}

bool RpcLink::IsBehind() const {
  return outbox_.bytes() > kMaxUnreadBytes || outbox_.size() > kMaxUnreadFrames;
}

void RpcLink::Post(const rpc::ToHelper& frame, std::vector<SharedFd> fds) {
  const std::string bytes = frame.SerializeAsString();
  const MutexLock lock(mutex_);
  if (lost_ || (frame.droppable() && IsBehind())) return;
  outbox_.Add(bytes, std::move(fds));
  // The link's thread sends what does not fit, and tries again after a failure.
  outbox_.Flush(helper_.socket.get()).IgnoreError();
  if (!outbox_.empty()) eventfd_write(wake_.get(), 1);
}

void RpcLink::Finish(uint64_t call, const absl::Status& status,
                     const google::protobuf::Message* reply) {
  rpc::ToHelper frame;
  frame.set_call(call);
  if (reply != nullptr) frame.set_reply(reply->SerializeAsString());
  rpc::ToHelper::Finish& finish = *frame.mutable_finish();
  if (!status.ok()) {
    const std::string why = ReasonOf(status);
    finish.set_code(static_cast<int>(why.empty() ? reason::kInternal.code : status.code()));
    finish.set_reason(why.empty() ? std::string(reason::kInternal.name) : why);
    finish.set_message(std::string(status.message()));
  }
  Post(frame);
}

void RpcLink::NoteSpawn(uint64_t call, const std::string& spawn_id) {
  const MutexLock lock(mutex_);
  calls_.at(call).spawn_id = spawn_id;
}

void RpcLink::NoteEnd() {
  const MutexLock lock(mutex_);
  ++ends_;
  last_kept_ = MonotonicNow();
}

void RpcLink::Forget(uint64_t call) {
  const MutexLock lock(mutex_);
  calls_.erase(call);
  if (!calls_.empty()) return;
  changed_.SignalAll();
  if (draining_) eventfd_write(wake_.get(), 1);
}

void RpcLink::Run() {
  absl::Status status;
  while (status.ok()) status = Step();
  shutdown(helper_.socket.get(), SHUT_RDWR);
  MutexLock lock(mutex_);
  lost_ = true;
  outbox_ = {};
  for (const auto& [number, connection] : std::exchange(connections_, {}))
    shutdown(connection.socket->get(), SHUT_RDWR);
  for (const auto& [number, call] : calls_) {
    if (call.cancelled != nullptr) call.cancelled->Raise();
  }
  changed_.SignalAll();
  if (draining_) return;
  lock.Unlock();
  Log(Level::kWarning, "lost the spawnd-rpc of uid ", requester_.caller.uid,
      ", and its calls with it: ", status.message());
}

absl::Status RpcLink::Step() {
  const int socket = helper_.socket.get();
  MutexLock lock(mutex_);
  // This can fail for a while, as when the broker's user has too many descriptors in flight.
  const bool flushed = outbox_.Flush(socket).ok();
  if (draining_ && calls_.empty() && outbox_.empty()) shutdown(socket, SHUT_WR);
  const short events = (IsBehind() ? 0 : POLLIN) | (flushed && !outbox_.empty() ? POLLOUT : 0);
  lock.Unlock();
  pollfd fds[] = {{socket, events}, {wake_.get(), POLLIN}};
  RETURN_IF_ERROR(
      PollUntil(fds, flushed ? absl::InfiniteFuture() : MonotonicNow() + kSendRetryInterval));
  if (eventfd_t ignored = 0; fds[1].revents != 0) eventfd_read(wake_.get(), &ignored);
  // What it asked before it ended is not done, since nobody could be told.
  if ((fds[0].revents & (POLLHUP | POLLERR)) != 0) return absl::AbortedError("it ended");
  if ((fds[0].revents & POLLIN) == 0) return absl::OkStatus();
  ASSIGN_OR_RETURN(auto frame, ReceiveMessage<rpc::ToBroker>(socket, kMaxRpcFrameBytes));
  dispatching_ = true;
  const absl::Cleanup done = [this] { dispatching_ = false; };
  return Dispatch(frame);
}

absl::Status RpcLink::Dispatch(rpc::ToBroker& frame) {
  if (frame.has_started()) return absl::OkStatus();
  MutexLock lock(mutex_);
  if (frame.has_kept()) {
    // The helper can only make it earlier, and only once it has heard of every end.
    const absl::Time latest = frame.kept().has_latest() ? absl::FromUnixNanos(frame.kept().latest())
                                                        : absl::InfinitePast();
    if (frame.kept().ends() == ends_) last_kept_ = std::min(last_kept_, latest);
    return absl::OkStatus();
  }
  const auto found = connections_.find(frame.connection());
  const auto peer = found == connections_.end() ? std::nullopt : std::optional(found->second.peer);
  lock.Unlock();
  if (frame.call() == 0) return absl::DataLossError("a frame names no call");
  if (frame.has_cancel() || frame.has_signal_worker()) {
    Control(frame);
  } else if (peer) {
    return Begin(frame, *peer);
  } else {
    Finish(frame.call(), Refuse(reason::kCancelled, "its connection has closed."), nullptr);
  }
  return absl::OkStatus();
}

// Queries are answered on this thread, where they hold up no other caller.
absl::Status RpcLink::Begin(rpc::ToBroker& frame, const Peer& peer) {
  const policy::Caller& caller = peer.caller;
  const uint64_t call = frame.call();
  switch (frame.kind_case()) {
    case rpc::ToBroker::kSpawn:
    case rpc::ToBroker::kExec: {
      // Opened first, because destroying the call forgets its number.
      RETURN_IF_ERROR(Open(call));
      std::shared_ptr<SpawnCall> spawn = MakeSpawnCall(*this, requester_, peer, queries_, frame);
      MutexLock lock(mutex_);
      calls_.at(call).cancelled = &spawn->cancelled;
      lock.Unlock();
      spawner_.Start(std::move(spawn));
      break;
    }
    case rpc::ToBroker::kSignal:
      return Signal(call, caller, frame.signal());
    case rpc::ToBroker::kDescribe:
      Answer(call, queries_.Describe(caller, frame.describe()));
      break;
    case rpc::ToBroker::kApprove:
      Answer(call, queries_.Approve(caller, frame.approve()));
      break;
    case rpc::ToBroker::kList:
      // First, so that no question falls between the two.
      if (frame.watching()) Watch(frame.connection());
      Answer(call, queries_.List(caller, frame.list()));
      break;
    case rpc::ToBroker::kReload:
      Answer(call, queries_.Reload(caller, frame.reload()));
      break;
    case rpc::ToBroker::kShare:
      Answer(call, queries_.Share(caller, frame.share()));
      break;
    case rpc::ToBroker::kHomes:
      Answer(call, queries_.Homes(caller, frame.homes()));
      break;
    case rpc::ToBroker::kLogins:
      Answer(call, queries_.Logins(caller, frame.logins()));
      break;
    case rpc::ToBroker::kGuard:
      Answer(call, queries_.Guard(caller, frame.guard()));
      break;
    case rpc::ToBroker::kHealth:
      Finish(call, queries_.Health(caller), nullptr);
      break;
    case rpc::ToBroker::kCheckCaller:
      Finish(call, queries_.CheckCall(caller, frame.check_caller()), nullptr);
      break;
    default:
      return absl::DataLossError("a frame is of no known kind");
  }
  return absl::OkStatus();
}

void RpcLink::Watch(uint64_t connection) {
  queries_.approvals.Listen(this, std::bind_front(&RpcLink::Tell, this));
  const MutexLock lock(mutex_);
  if (connections_.contains(connection)) connections_.at(connection).watching = true;
}

void RpcLink::Tell(Approvals::View view) {
  std::vector<rpc::ToHelper> frames;
  MutexLock lock(mutex_);
  for (auto& [number, connection] : connections_) {
    const auto event = connection.watching ? view(connection.peer.caller) : std::nullopt;
    if (!event) continue;
    frames.emplace_back().set_for_watchers_of(number);
    // With no reply, it has the watchers list again, and they hear nothing until then.
    connection.watching = !IsBehind();
    if (connection.watching) frames.back().set_reply(event->SerializeAsString());
  }
  lock.Unlock();
  for (const rpc::ToHelper& frame : frames) Post(frame);
}

absl::Status RpcLink::Open(uint64_t call) {
  const MutexLock lock(mutex_);
  return calls_.try_emplace(call).second ? absl::OkStatus()
                                         : absl::DataLossError("two calls have one number");
}

absl::Status RpcLink::Signal(uint64_t call, const policy::Caller& caller,
                             const v1::SignalRequest& request) {
  const auto answer = [this, call, caller, request] {
    const absl::Status sent = queries_.Signal(caller, request);
    Finish(call, sent, sent.ok() ? &v1::SignalResponse::default_instance() : nullptr);
  };
  if (!request.has_stop_sandbox()) {
    answer();
    return absl::OkStatus();
  }
  // It waits for the sandbox's commands, whose cancellations this thread must go on reading.
  RETURN_IF_ERROR(Open(call));
  const auto close = [this, call] {
    --stops_;
    Forget(call);
  };
  const absl::Status running = ++stops_ > kMaxStops
                                   ? Refuse(reason::kLimitExceeded, "a caller may stop ", kMaxStops,
                                            " sandboxes at once. Wait for some to end.")
                                   : RunOnSpareThread([answer, close] {
                                       answer();
                                       close();
                                     });
  if (running.ok()) return absl::OkStatus();
  Finish(call, running, nullptr);
  close();
  return absl::OkStatus();
}

// The call may have just ended.
void RpcLink::Control(const rpc::ToBroker& frame) {
  MutexLock lock(mutex_);
  const auto found = calls_.find(frame.call());
  if (found == calls_.end() || found->second.cancelled == nullptr) return;
  if (frame.has_cancel()) return found->second.cancelled->Raise();
  const std::string spawn_id = found->second.spawn_id;
  lock.Unlock();
  spawner_.registry.With(spawn_id, [&frame](const SpawnRecord&, Supervisor& supervisor) {
    const v1::ExecRequest::Signal& signal = frame.signal_worker();
    if (CheckSignal(signal.signal()).ok())
      supervisor.Signal(signal.signal(), signal.process_group()).IgnoreError();
  });
}

}  // namespace spawnd::broker
