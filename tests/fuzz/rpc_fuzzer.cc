// spawnd-rpc, given a caller's bytes. A made-up broker starts every spawn, with a worker that
// echoes.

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

  bool idle() const { return open_.empty(); }

 private:
  bool Readable() const {
    char byte = 0;
    return recv(socket_, &byte, 1, MSG_PEEK | MSG_DONTWAIT) == 1;
  }

  void Hear(const rpc::ToBroker& frame) {
    if (frame.has_cancel() || frame.has_signal_worker()) {
      REQUIRE(frame.call() != 0 && frame.call() <= last_);
      if (frame.has_cancel() && open_.contains(frame.call())) Finish(frame.call());
      return;
    }
    REQUIRE(frame.call() > std::exchange(last_, frame.call()));
    open_.insert(frame.call());
    if (!frame.has_exec()) return;
    int ends[2];
    REQUIRE(pipe2(ends, O_CLOEXEC) == 0);
    const UniqueFd output(ends[0]);
    const UniqueFd input(ends[1]);
    rpc::ToHelper started;
    started.set_call(frame.call());
    started.set_reply("");
    started.mutable_streams()->set_input(true);
    started.mutable_streams()->set_output(true);
    REQUIRE(SendMessage(socket_, started, {input.get(), output.get()}).ok());
  }

  void Finish(uint64_t call) {
    open_.erase(call);
    rpc::ToHelper frame;
    frame.set_call(call);
    frame.set_reply("");
    frame.mutable_finish();
    REQUIRE(SendMessage(socket_, frame).ok());
  }

  const int socket_;
  uint64_t last_ = 0;
  std::set<uint64_t> open_;
};

void CheckHelper(absl::string_view input) {
  signal(SIGPIPE, SIG_IGN);
  Dice dice(input);
  const Sockets link;
  Sockets caller;
  MadeUpBroker broker(link.ours.get());
  rpc::Loop loop;
  rpc::Server server(loop, link.theirs.get());
  REQUIRE(SendMessage(link.ours.get(), rpc::ToHelper(), {caller.theirs.get()}).ok());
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
  // Once the caller has gone, every call that it began is cancelled.
  caller.ours.Reset();
  settle();
  REQUIRE(broker.idle() && server.link().open_calls() == 0 && !server.link().closed());
}

}  // namespace
}  // namespace spawnd::fuzz

FUZZ_TARGET(spawnd::fuzz::CheckHelper)
