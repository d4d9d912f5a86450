// spawnd-rpc, given a caller's bytes. A made-up broker starts every spawn, with a worker that
// echoes. Their ids count from 1.

#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <set>

#include "helpers/rpc/server.h"
#include "proto/constants.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/fuzz/sockets.h"

namespace spawnd::fuzz {
namespace {

class MadeUpBroker {
 public:
  explicit MadeUpBroker(int socket) : socket_(socket) {}

  void Work(Dice& dice) {
    while (Readable()) {
      const auto frame = ReceiveMessage<rpc::ToBroker>(socket_, kMaxRpcFrameBytes);
      REQUIRE(frame.ok());
      Hear(*frame);
    }
    if (!open_.empty() && dice.Below(4) == 0) Finish(*open_.begin());
  }

  // False if none was running.
  bool EndDetached() {
    const size_t before = open_.size();
    for (const uint64_t call : detached_) {
      if (open_.contains(call)) Finish(call);
    }
    return open_.size() < before;
  }

  bool idle() const { return open_.empty(); }
  // Whether the helper has heard of each end, and keeps only what was detached.
  bool agrees() const {
    return kept_.ends() == ends_ && (!kept_.has_latest() || !detached_.empty());
  }

 private:
  bool Readable() const {
    char byte = 0;
    return recv(socket_, &byte, 1, MSG_PEEK | MSG_DONTWAIT) == 1;
  }

  void Hear(const rpc::ToBroker& frame) {
    if (frame.has_kept()) {
      kept_ = frame.kept();
      return;
    }
    if (frame.has_cancel() || frame.has_signal_worker()) {
      REQUIRE(frame.call() != 0 && frame.call() <= last_);
      if (frame.has_cancel() && open_.contains(frame.call())) Finish(frame.call());
      return;
    }
    REQUIRE(frame.call() > std::exchange(last_, frame.call()));
    open_.insert(frame.call());
    if (frame.has_check_caller() || frame.has_list()) return Finish(frame.call());
    if (!frame.has_exec()) return;
    if (frame.exec().detach()) detached_.insert(frame.call());
    execs_.insert(frame.call());
    int ends[2];
    REQUIRE(pipe2(ends, O_CLOEXEC) == 0);
    const UniqueFd output(ends[0]);
    const UniqueFd input(ends[1]);
    rpc::ToHelper started;
    started.set_call(frame.call());
    v1::SpawnEvent event;
    event.mutable_started()->set_spawn_id(std::to_string(execs_.size()));
    started.set_reply(event.SerializeAsString());
    started.mutable_info()->set_spawn_id(event.started().spawn_id());
    started.mutable_streams()->set_input(true);
    // The pipe stands in for a terminal too, though it cannot be resized.
    const bool terminal = frame.exec().stdio().has_terminal();
    started.mutable_streams()->set_output(!terminal);
    started.mutable_streams()->set_terminal(terminal);
    REQUIRE(SendMessage(socket_, started, {input.get(), output.get()}).ok());
  }

  void Finish(uint64_t call) {
    open_.erase(call);
    ends_ += execs_.count(call);
    rpc::ToHelper frame;
    frame.set_call(call);
    frame.set_reply("");
    frame.mutable_finish();
    REQUIRE(SendMessage(socket_, frame).ok());
  }

  const int socket_;
  uint64_t last_ = 0;
  std::set<uint64_t> open_;
  std::set<uint64_t> execs_;
  std::set<uint64_t> detached_;
  uint64_t ends_ = 0;
  rpc::ToBroker::Kept kept_;
};

void CheckHelper(absl::string_view input) {
  signal(SIGPIPE, SIG_IGN);
  Dice dice(input);
  const Sockets link;
  Sockets caller;
  MadeUpBroker broker(link.ours.get());
  rpc::Loop loop;
  rpc::Server server(loop, link.theirs.get());
  rpc::ToHelper connected;
  connected.mutable_connection();
  REQUIRE(SendMessage(link.ours.get(), connected, {caller.theirs.get()}).ok());
  const auto settle = [&] {
    for (int turns = 0; server.Turn(absl::InfinitePast()); ++turns) {
      REQUIRE(turns < 10000);  // It does not spin.
      broker.Work(dice);
      char bytes[1 << 16];
      recv(caller.ours.get(), bytes, sizeof(bytes), MSG_DONTWAIT);
    }
  };
  const std::string opening("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0", 33);
  for (const std::string& piece : dice.Cut(opening + std::string(input))) {
    send(caller.ours.get(), piece.data(), piece.size(), MSG_NOSIGNAL);
    settle();
  }
  // Once the caller has gone, every call that it began is cancelled, unless it was detached.
  caller.ours.Reset();
  settle();
  while (broker.EndDetached()) settle();
  REQUIRE(broker.idle() && broker.agrees() && server.link().open_calls() == 0 &&
          !server.link().closed());
}

}  // namespace
}  // namespace spawnd::fuzz

FUZZ_TARGET(spawnd::fuzz::CheckHelper)
