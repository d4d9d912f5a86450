#include "broker/sandboxes/ssh/output.h"

#include <unistd.h>

namespace spawnd::broker::ssh {
namespace {

constexpr absl::Duration kQuiet = absl::Milliseconds(100);
// Twice a session's window. After this much, what still comes is a background process's.
constexpr size_t kMaxBacklogBytes = 4 << 20;
// With each reply, sshd sends a packet of every session that has one waiting.
constexpr size_t kPacketBytes = 32 << 10;
// More than a round trip itself makes ssh write, and less than a full packet.
constexpr uint64_t kRoundTripBytes = 2048;

// -1 if there is none.
int FirstFull(std::span<const UniqueFd> streams) {
  for (const UniqueFd& stream : streams) {
    pollfd room = {stream.get(), POLLOUT};
    if (stream.valid() && poll(&room, 1, 0) == 0) return stream.get();
  }
  return -1;
}

// The least that the caller has read when a full stream has room again.
size_t SmallestGap(int stream) { return isatty(stream) == 1 ? 256 : 4096; }

}  // namespace

// The session ends with its output, unless a background process holds that. So this also returns
// once the caller has room, and two round trips have brought nothing along.
absl::Status AwaitOutput(Connection& connection, int socket, std::span<const UniqueFd> streams,
                         const Event& killed) {
  bool moving = false;
  int calm = 0;
  for (size_t passed = 0; calm < 2 && passed < kMaxBacklogBytes;) {
    const int full = FirstFull(streams);
    pollfd fds[] = {{socket, 0}, {full, POLLOUT}};
    const absl::Time until = MonotonicNow() + (moving && full < 0 ? absl::ZeroDuration() : kQuiet);
    Patience{until, {&killed, &connection.closed()}}.Await(fds).IgnoreError();
    if (killed.raised()) break;
    if (!connection.Alive()) return absl::UnavailableError("output was lost");
    if (fds[0].revents != 0) break;
    if (full >= 0) {
      passed += fds[1].revents != 0 ? SmallestGap(full) : 0;
      moving = true;
    } else {
      const std::optional<uint64_t> before = connection.BytesWritten();
      const bool answered = connection.End("none", {absl::InfiniteFuture(), {&killed}}).ok();
      const std::optional<uint64_t> after = connection.BytesWritten();
      const bool room = FirstFull(streams) < 0;
      const uint64_t written = before && after ? *after - *before : kPacketBytes;
      passed += answered && room ? std::min<uint64_t>(written, kPacketBytes) : 0;
      moving = !answered || !room || written > kRoundTripBytes;
    }
    calm = moving ? 0 : calm + 1;
  }
  return absl::OkStatus();
}

}  // namespace spawnd::broker::ssh
