#include "helpers/ssh/output.h"

#include "base/ipc/socket.h"
#include "helpers/ssh/ssh.pb.h"
#include "helpers/ssh/streams.h"

namespace spawnd::remote {
namespace {

constexpr absl::Duration kQuiet = absl::Milliseconds(100);
// Twice a session's window. After this much, what still comes is a background process's.
constexpr size_t kMaxBacklogBytes = 4 << 20;
// With each reply, sshd sends a packet of every session that has one waiting.
constexpr size_t kPacketBytes = 32 << 10;
// More than a round trip itself makes ssh write, and less than a full packet.
constexpr uint64_t kRoundTripBytes = 2048;

// An output stream that the caller has not made room in, or -1.
int FirstFull() {
  for (const int stream : {SSH_OUTPUT, SSH_ERROR}) {
    if (!IsReady({stream, POLLOUT})) return stream;
  }
  return -1;
}

}  // namespace

// The session ends with its output, unless a background process holds that. So this also returns
// once the caller has room, and two round trips have brought nothing along.
absl::Status AwaitOutput(ControlShell& control, bool terminal) {
  // The least that the caller has read when a full stream has room again.
  const size_t smallest_gap = terminal ? 256 : 4096;
  bool moving = false;
  int calm = 0;
  for (size_t passed = 0; calm < 2 && passed < kMaxBacklogBytes;) {
    const int full = FirstFull();
    pollfd fds[] = {{MUX, 0}, {full, POLLOUT}, {BROKER, POLLRDHUP}, {REPLIES, POLLRDHUP}};
    Await(fds, MonotonicNow() + (moving && full < 0 ? absl::ZeroDuration() : kQuiet)).IgnoreError();
    if (fds[2].revents != 0) break;
    if (fds[3].revents != 0) return absl::UnavailableError("output was lost");
    if (fds[0].revents != 0) break;
    if (full >= 0) {
      passed += fds[1].revents != 0 ? smallest_gap : 0;
      moving = true;
    } else {
      const std::optional<uint64_t> before = BytesWritten();
      if (KillWanted()) break;
      const absl::Status answer = control.End("none", absl::InfiniteFuture()).status();
      if (absl::IsUnavailable(answer)) return absl::UnavailableError("output was lost");
      const std::optional<uint64_t> after = BytesWritten();
      const bool room = FirstFull() < 0;
      const uint64_t written = before && after ? *after - *before : kPacketBytes;
      passed += answer.ok() && room ? std::min<uint64_t>(written, kPacketBytes) : 0;
      moving = !answer.ok() || !room || written > kRoundTripBytes;
    }
    calm = moving ? 0 : calm + 1;
  }
  return absl::OkStatus();
}

}  // namespace spawnd::remote
