#include "helpers/rpc/server.h"

#include <algorithm>

#include "base/daemon/event.h"
#include "base/refusal.h"
#include "helpers/rpc/call.h"

namespace spawnd::rpc {
namespace {

// Calls that the broker is not working on: they have yet to send a request, or to read an answer.
constexpr size_t kMaxLooseCalls = 2048;
// Enough for 1,024 Execs that are all stalled both ways.
constexpr size_t kMaxHeldBytes = 512 << 20;
constexpr size_t kRecountBytes = 16 << 20;
constexpr absl::Duration kLastAnswersTime = absl::Seconds(1);

size_t HeldBy(CallerConnection& connection) {
  size_t bytes = 0;
  for (const auto& [id, stream] : connection.streams()) bytes += stream.held_bytes();
  return bytes;
}

}  // namespace

Server::Server(Loop& loop, int broker)
    : loop_(loop), link_(loop, broker, std::bind_front(&Server::Admit, this), watchers_) {}

void Server::Admit(const ToHelper& frame, std::vector<UniqueFd> fds) {
  auto connection =
      std::make_unique<CallerConnection>(*this, std::move(fds[0]), frame.connection());
  CallerConnection* const key = connection.get();
  connections_[key] = std::move(connection);
}

void Server::Run() {
  while (!link_.closed()) Turn(absl::InfiniteFuture());
  const absl::Time deadline = MonotonicNow() + kLastAnswersTime;
  const auto unsent = [](const auto& keyed) { return keyed.second->HasUnsentAnswer(); };
  while (MonotonicNow() < deadline) {
    const bool waiting = std::ranges::any_of(connections_, unsent);
    if (!Turn(waiting ? deadline : absl::InfinitePast()) && !waiting) break;
  }
}

bool Server::Turn(absl::Time deadline) {
  // After each task, since one can add megabytes.
  const auto overloaded = [this] { return most_held_ > kMaxHeldBytes + kRecountBytes; };
  const bool busy = loop_.Turn(deadline, overloaded);
  if (overloaded()) ShedLoad();
  return busy;
}

void Server::Serve(Stream& stream) {
  for (const auto make :
       {MakeBrokerCall, MakeExecCall, MakeAttachCall, MakeWatchCall, MakeStandardCall}) {
    stream.call = make(*this, stream);
    if (stream.call != nullptr) return;
  }
  stream.Finish(absl::UnimplementedError("this broker has no such method. Upgrade spawnd."));
}

bool Server::HasRoomForCall() const { return streams_ < kMaxLooseCalls + link_.open_calls(); }

// Ends the largest calls of the connection that holds the most, so that the program at fault pays.
void Server::ShedLoad() {
  std::map<CallerConnection*, size_t> held;
  most_held_ = 0;
  for (const auto& [connection, owner] : connections_) {
    most_held_ += held[connection] = HeldBy(*connection);
  }
  while (most_held_ > kMaxHeldBytes) {
    auto& [connection, bytes] =
        *std::ranges::max_element(held, {}, [](const auto& keyed) { return keyed.second; });
    Stream& largest = std::ranges::max_element(connection->streams(), {}, [](const auto& keyed) {
                        return keyed.second.held_bytes();
                      })->second;
    bytes -= largest.held_bytes();
    most_held_ -= largest.held_bytes();
    largest.Abort(Refuse(reason::kLimitExceeded, "this caller's calls hold over ",
                         kMaxHeldBytes >> 20,
                         " MiB that nobody has read. Send smaller messages, or fewer at once."));
  }
}

}  // namespace spawnd::rpc
