#include "helpers/ssh/control.h"

#include <fcntl.h>
#include <sys/socket.h>

#include "absl/cleanup/cleanup.h"
#include "base/ipc/frame.h"
#include "base/status.h"
#include "helpers/ssh/ssh.pb.h"
#include "helpers/ssh/streams.h"

namespace spawnd::remote {
namespace {

constexpr size_t kMaxUpdateBytes = 16;

absl::Time grace_end = absl::InfiniteFuture();

absl::StatusOr<Update> ReceiveUpdate() {
  absl::StatusOr<Update> update = ReceiveMessage<Update>(BROKER, kMaxUpdateBytes);
  if (update.ok() && update->has_grace_milliseconds()) {
    grace_end =
        std::min(grace_end, MonotonicNow() + absl::Milliseconds(update->grace_milliseconds()));
  }
  return update;
}

absl::Status ConnectionLost() { return absl::UnavailableError("the connection was lost"); }

// All the commands of a connection share REPLIES, so one reads it at a time. The kernel frees this
// lock if its holder is killed.
bool LockReplies(short type) {
  const struct flock whole = {.l_type = type};
  return fcntl(REPLIES, F_SETLK, &whole) == 0;
}

}  // namespace

absl::Time GraceEnd() {
  while (IsReady({BROKER, POLLIN}) && ReceiveUpdate().ok()) {
  }
  return grace_end;
}

bool KillWanted() { return IsReady({BROKER, POLLRDHUP}) || MonotonicNow() >= GraceEnd(); }

std::optional<uint64_t> BytesWritten() {
  Report question;
  question.set_wants_count(true);
  if (!SendMessage(BROKER, question).ok()) return std::nullopt;
  absl::StatusOr<Update> answer = ReceiveUpdate();
  while (answer.ok() && answer->has_grace_milliseconds()) answer = ReceiveUpdate();
  return answer.ok() && answer->has_bytes() ? std::optional(answer->bytes()) : std::nullopt;
}

absl::Status Order(const std::string& order) {
  const std::string line = order + "\n";
  const ssize_t sent = send(ORDERS, line.data(), line.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  return sent == std::ssize(line) ? absl::OkStatus() : ConnectionLost();
}

absl::StatusOr<bool> ControlShell::Ask(const char* order, const std::string& arguments,
                                       absl::Time deadline) {
  pollfd stop[] = {{KillWanted() ? -1 : BROKER, POLLRDHUP}};
  while (!LockReplies(F_WRLCK)) {
    if (Await(stop, MonotonicNow() + absl::Milliseconds(1)).ok() || MonotonicNow() >= deadline) {
      RETURN_IF_ERROR(Order(absl::StrCat(order, " ", arguments)));
      return absl::DeadlineExceededError("it did not answer in time");
    }
  }
  const absl::Cleanup unlock = [] { LockReplies(F_UNLCK); };
  // The name is unique, because nobody may have waited for an earlier order's reply.
  const std::string name = absl::StrCat(order, "-", own_tag_, "-", ++ends_);
  RETURN_IF_ERROR(Order(absl::StrCat(name, " ", arguments)));
  const absl::StatusOr<std::string> reply =
      ReadTagged(REPLIES, absl::StrCat(control_tag_, " ", name), stop[0], deadline);
  if (reply.ok()) return *reply == "signal" || *reply == "yes";
  if (IsReady({REPLIES, POLLRDHUP})) return ConnectionLost();
  if (absl::IsDeadlineExceeded(reply.status())) return reply.status();
  return IsReady(stop[0]) ? absl::CancelledError("it was interrupted") : ConnectionLost();
}

}  // namespace spawnd::remote
