// Watch: a list of the caller's spawns, and then each change to it. A reader that falls behind gets
// a new list in place of the changes, so it holds up no worker and little memory.

#include <set>

#include "absl/time/clock.h"
#include "base/daemon/proto_time.h"
#include "helpers/rpc/call.h"
#include "helpers/rpc/server.h"
#include "proto/checks.h"

namespace spawnd::rpc {
namespace {

// Beyond the last list.
constexpr size_t kMaxUnreadEventBytes = 256 << 10;

class WatchCall final : public Call {
 public:
  WatchCall(Server& server, Stream& stream) : Call(server, stream) {
    server_.watchers().Add(watcher_, stream.origin().number());
  }
  ~WatchCall() override { server_.watchers().Remove(watcher_); }

 private:
  enum class State { kNew, kBehind, kListing, kCurrent };

  absl::Status Advance() override {
    if (state_ == State::kNew) {
      v1::WatchRequest request;
      ASSIGN_OR_RETURN(const bool read, ReadRequest(request));
      if (!read) return absl::OkStatus();
      RETURN_IF_ERROR(CheckKnownFields(request));
      state_ = State::kBehind;
    }
    if (answer_) RETURN_IF_ERROR(StatusOf(answer_->finish()));
    if (state_ != State::kBehind || stream_.backlog() != 0) return absl::OkStatus();
    state_ = State::kListing;
    ToBroker frame;
    frame.mutable_list();
    frame.set_watching(true);
    return Ask(std::move(frame));
  }

  // Here and not in Advance(), so that no event falls between the list and its place in the stream.
  // NOLINTNEXTLINE(performance-unnecessary-value-param): as in the base class.
  void Hear(const ToHelper& frame, std::vector<UniqueFd> /*fds*/) override {
    v1::WatchEvent event;
    v1::ListResponse& list = *event.mutable_current();
    if (!frame.has_reply() || !list.ParseFromString(frame.reply())) return Call::Hear(frame, {});
    server_.detached().Complete(list);
    // Only those whose Exited will follow: no descendant, and none whose Started is still to come.
    google::protobuf::RepeatedPtrField<v1::SpawnInfo> own;
    for (v1::SpawnInfo& info : *list.mutable_spawns()) {
      if (server_.watchers().IsRunning(info.spawn_id())) own.Add(std::move(info));
    }
    list.mutable_spawns()->Swap(&own);
    ToProto(absl::Now(), event.mutable_time());
    Write(event.SerializeAsString());
    most_backlog_ = stream_.backlog() + kMaxUnreadEventBytes;
    state_ = stream_.held_by_call < kMaxUnreadEventBytes ? State::kCurrent : State::kBehind;
    CatchUp(list);
  }

  // The broker may have made its list before these events, or after.
  void CatchUp(const v1::ListResponse& list) {
    std::set<std::string> running;
    std::set<std::string> finished;
    for (const v1::SpawnInfo& info : list.spawns()) running.insert(info.spawn_id());
    for (const v1::SpawnInfo& info : list.finished()) finished.insert(info.spawn_id());
    std::set<std::string> asked;
    for (const v1::Approval& approval : list.approvals()) asked.insert(approval.id());
    stream_.held_by_call = 0;
    for (const std::string& bytes : std::exchange(meanwhile_, {})) {
      v1::WatchEvent event;
      if (!event.ParseFromString(bytes) || finished.contains(event.spawn_id())) continue;
      if (event.has_asked() && asked.contains(event.asked().id())) continue;
      if (!event.has_started() || !running.contains(event.spawn_id())) OnEvent(bytes);
    }
  }

  // An empty one stands for some that were missed.
  void OnEvent(const std::string& event) {
    if (state_ == State::kListing && stream_.held_by_call < kMaxUnreadEventBytes) {
      meanwhile_.push_back(event);
      stream_.held_by_call += event.size();
      server_.NoteGrowth(event.size());
    }
    if (state_ != State::kCurrent) return;
    if (!event.empty() && stream_.backlog() < most_backlog_) return Write(event);
    state_ = State::kBehind;
    Wake();
  }

  void Write(const std::string& event) {
    server_.NoteGrowth(event.size());
    stream_.Write(event);
  }

  const Watchers::Watcher watcher_ = std::bind_front(&WatchCall::OnEvent, this);
  State state_ = State::kNew;
  size_t most_backlog_ = 0;
  std::vector<std::string> meanwhile_;  // The events that have come while it waits for a list.
};

}  // namespace

std::unique_ptr<Call> MakeWatchCall(Server& server, Stream& stream) {
  if (stream.method() != "/spawnd.v1.Broker/Watch") return nullptr;
  return std::make_unique<WatchCall>(server, stream);
}

}  // namespace spawnd::rpc
