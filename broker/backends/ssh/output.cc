#include "broker/backends/ssh/output.h"

#include "absl/algorithm/container.h"

namespace spawnd::broker::ssh {
namespace {

constexpr absl::Duration kQuiet = absl::Milliseconds(100);
// With each reply, sshd sends a packet of every session that has one waiting. It holds a window of
// 64 for each, so after twice as many round trips, what still comes is a background process's.
constexpr int kMaxRoundTrips = 128;
// More than a round trip itself makes ssh write, and less than a full packet.
constexpr uint64_t kRoundTripBytes = 2048;

bool IsFull(const UniqueFd& stream) {
  pollfd room = {stream.get(), POLLOUT};
  return stream.valid() && poll(&room, 1, 0) == 0;
}

}  // namespace

// The session ends with its output, unless a background process holds that. So this also returns
// once the caller has room, and two round trips have brought nothing along.
absl::Status AwaitOutput(Connection& connection, int socket, std::span<const UniqueFd> streams,
                         const Event& killed) {
  bool moving = false;
  for (int calm = 0, trips = 0; calm < 2 && trips < kMaxRoundTrips;) {
    pollfd over[] = {{socket, 0}};
    const absl::Time until = MonotonicNow() + (moving ? absl::ZeroDuration() : kQuiet);
    const bool ended = Patience{until, {&killed, &connection.closed()}}.Await(over).ok();
    if (killed.raised()) break;
    if (!connection.Alive()) return absl::UnavailableError("output was lost");
    if (ended) break;
    if (absl::c_any_of(streams, IsFull)) {
      moving = false;
      calm = 0;
      continue;
    }
    const std::optional<uint64_t> before = connection.BytesWritten();
    const bool answered = connection.End("none", {absl::InfiniteFuture(), {&killed}}).ok();
    const std::optional<uint64_t> after = connection.BytesWritten();
    moving = !answered || !before || !after || *after - *before > kRoundTripBytes ||
             absl::c_any_of(streams, IsFull);
    calm = moving ? 0 : calm + 1;
    trips += answered ? 1 : 0;
  }
  return absl::OkStatus();
}

}  // namespace spawnd::broker::ssh
