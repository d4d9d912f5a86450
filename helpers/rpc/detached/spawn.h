#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <set>

#include "helpers/rpc/detached/kept_output.h"
#include "helpers/rpc/detached/screen.h"
#include "helpers/rpc/worker_streams.h"

namespace spawnd::rpc {

class DetachedSpawns;

// An Exec call that the helper holds for its caller, with what the worker has said so far.
// Destroying it cancels that call.
class DetachedSpawn final : public Task, public std::enable_shared_from_this<DetachedSpawn> {
 public:
  // A Denied or a Notice.
  struct Event {
    uint64_t number;  // From 1 upwards.
    uint64_t offset;  // How much output came before it.
    bool is_denial;
    std::string bytes;
  };
  // The Attach call of the first mode, for which the worker waits.
  struct Reader {
    const Task* call = nullptr;
    uint64_t offset = 0;                         // How far it has read.
    absl::Time patience = absl::InfinitePast();  // From then on it counts as stalled.
  };

  // `all` and `link` outlive this.
  DetachedSpawn(Loop& loop, BrokerLink& link, DetachedSpawns& all);
  ~DetachedSpawn() override;

  absl::Status Start(v1::Command& command, const ToHelper::Connection& origin);

  // A call that has joined is woken at each change.
  void Join(Task& call) { calls_.insert(&call); }
  void Leave(Task& call);
  void WakeCalls();

  // Its call's number on the link.
  uint64_t number() const { return number_; }
  // Whether a connection has every group of the one that started it.
  bool HasItsGroups(const ToHelper::Connection& connection) const;

  // The serialized event, or "" until it has come.
  const std::string& started() const { return started_; }
  const v1::SpawnInfo& info() const { return info_; }
  // The frame that finished its call. All output has been read then.
  const std::optional<ToHelper>& ending() const { return ending_; }

  KeptOutput& output() { return output_; }
  // The latest, oldest first.
  const std::deque<Event>& events() const { return events_; }
  // Null if it never had a terminal.
  const Screen* screen() const { return screen_.get(); }

  // Wake this after changing either.
  WorkerStreams& worker() { return worker_; }
  Reader reader;
  // A new screen is not told again what an earlier reader was.
  uint64_t last_shown_event = 0;
  // The `waiting` events that its first call has yet to pass on.
  std::vector<std::string> waiting;

  absl::Status Resize(const v1::ExecRequest::Resize& size);
  // The same, and has the program draw its screen even if that is the size it had.
  absl::Status Redraw(const v1::ExecRequest::Resize& size);

 private:
  void Work() override;
  void Hear(const ToHelper& frame, std::vector<UniqueFd> fds);
  void KeepEvent(const ToHelper& frame);
  void ReadOutput();
  bool WaitsForReader() const;

  BrokerLink& link_;
  DetachedSpawns& all_;
  uint64_t number_ = 0;
  std::set<uint32_t> groups_;
  std::set<Task*> calls_;
  WorkerStreams worker_{*this};
  absl::Status failure_;  // Why the helper itself cancelled it.

  std::string started_;
  v1::SpawnInfo info_;
  std::optional<ToHelper> ending_;
  std::shared_ptr<const void> kept_;
  KeptOutput output_;
  std::deque<Event> events_;
  uint64_t last_event_ = 0;
  size_t event_bytes_[2] = {};  // Of notices, and of denials.
  std::unique_ptr<Screen> screen_;

  // The size that the terminal is to get back, and when.
  v1::ExecRequest::Resize true_size_;
  absl::Time resize_time_ = absl::InfiniteFuture();
};

}  // namespace spawnd::rpc
