#include "helpers/rpc/watch/watchers.h"

#include "absl/time/clock.h"
#include "base/daemon/proto_time.h"
#include "base/text.h"

namespace spawnd::rpc {
namespace {

// A SpawnEvent is also a valid WatchEvent.
v1::WatchEvent WatchEventOf(const std::string& reply) {
  v1::WatchEvent event;
  if (!event.ParseFromString(reply)) event.Clear();
  return event;
}

}  // namespace

void Watchers::OnBegin(const ToBroker& request) {
  if (!request.has_spawn() && !request.has_exec()) return;
  const auto& labels = (request.has_exec() ? request.exec() : request.spawn().command()).labels();
  by_call_[request.call()].labels.insert(labels.begin(), labels.end());
}

void Watchers::OnFrame(const ToHelper& frame) {
  // Which questions a caller may see goes by the groups of each connection.
  if (frame.has_for_watchers_of()) {
    for (const auto& [watcher, connection] : watchers_) {
      if (connection == frame.for_watchers_of()) (*watcher)(frame.reply());
    }
  }
  const auto found = by_call_.find(frame.call());
  if (found == by_call_.end()) return;
  Spawn& spawn = found->second;
  if (frame.has_finish()) {
    if (running_.erase(spawn.id) != 0 && !watchers_.empty()) End(spawn, frame);
    by_call_.erase(found);
  } else if (!spawn.id.empty()) {
    if (!watchers_.empty()) Tell(spawn, WatchEventOf(frame.reply()));
  } else if (!frame.droppable()) {
    Start(spawn, frame.reply());
  } else if (spawn.early.size() < kMaxEarlyEvents) {
    spawn.early.push_back(frame.reply());
  }
}

void Watchers::Start(Spawn& spawn, const std::string& reply) {
  v1::WatchEvent event = WatchEventOf(reply);
  if (!event.has_started()) return;
  spawn.id = event.started().spawn_id();
  running_.insert(spawn.id);
  event.mutable_labels()->insert(spawn.labels.begin(), spawn.labels.end());
  spawn.labels.clear();
  Tell(spawn, std::move(event));
  for (const std::string& early : std::exchange(spawn.early, {})) Tell(spawn, WatchEventOf(early));
}

void Watchers::End(const Spawn& spawn, const ToHelper& frame) {
  v1::WatchEvent event;
  // Its own call fails, which a Watch must not.
  if (frame.finish().code() != 0) {
    event.mutable_notice()->set_reason(frame.finish().reason());
    event.mutable_notice()->set_message(ToUtf8(frame.finish().message()));
    Tell(spawn, event);
  }
  *event.mutable_exited() = ExitOf(frame);
  Tell(spawn, std::move(event));
}

void Watchers::Tell(const Spawn& spawn, v1::WatchEvent event) {
  if (watchers_.empty()) return;
  event.set_spawn_id(spawn.id);
  ToProto(absl::Now(), event.mutable_time());
  const std::string bytes = event.SerializeAsString();
  for (const auto& [watcher, connection] : watchers_) (*watcher)(bytes);
}

}  // namespace spawnd::rpc
