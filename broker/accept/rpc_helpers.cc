#include "broker/accept/rpc_helpers.h"

#include "base/daemon/event.h"
#include "base/ipc/frame.h"
#include "base/ipc/socket.h"
#include "base/refusal.h"
#include "helpers/rpc/messages/link.pb.h"

namespace spawnd::broker {
namespace {

// The kernel doubles this. About ten frames fit, which bounds the descriptors in flight to a helper
// that has stopped reading.
constexpr int kLinkBufferBytes = 4096;
constexpr absl::Duration kStartPatience = absl::Seconds(1);

// So that a caller learns why one cannot be confined. One that is only slow is used regardless.
absl::Status AwaitStart(const RpcHelper& helper) {
  pollfd said[] = {{helper.socket.get(), POLLIN}};
  RETURN_IF_ERROR(PollUntil(said, MonotonicNow() + kStartPatience));
  if (said[0].revents == 0) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto frame, ReceiveMessage<rpc::ToBroker>(helper.socket.get(), 4096));
  return frame.started().empty() ? absl::OkStatus() : absl::UnknownError(frame.started());
}

}  // namespace

absl::StatusOr<RpcHelper> RpcHelpers::Launch() const {
  ASSIGN_OR_RETURN(auto ends, SocketPair());
  RETURN_IF_ERROR(Check(setsockopt(ends.first.get(), SOL_SOCKET, SO_SNDBUF, &kLinkBufferBytes,
                                   sizeof(kLinkBufferBytes)),
                        "cannot size a socket"));
  ASSIGN_OR_RETURN(Process process, start_("spawnd-rpc", {ends.second.get()}));
  return RpcHelper{std::move(process), std::move(ends.first)};
}

absl::StatusOr<RpcHelper> RpcHelpers::Take() {
  MutexLock lock(mutex_);
  std::optional<RpcHelper> spare = std::exchange(spare_, std::nullopt);
  lock.Unlock();
  absl::StatusOr<RpcHelper> helper =
      spare && !HungUp(spare->socket.get()) ? *std::move(spare) : Launch();
  const absl::Status started = helper.ok() ? AwaitStart(*helper) : helper.status();
  if (started.ok()) return helper;
  const bool shortage = absl::IsResourceExhausted(started) || absl::IsUnavailable(started);
  return Refuse(
      shortage ? reason::kLimitExceeded : reason::kSandboxFailed,
      "the broker cannot start spawnd-rpc for this caller: ", started.message(),
      shortage ? ". Wait for spawns to end, or raise its limits." : ". Run `spawnctl doctor`.");
}

void RpcHelpers::KeepSpare() {
  MutexLock lock(mutex_);
  if (spare_) return;
  lock.Unlock();
  // Take() reports a failure that lasts.
  absl::StatusOr<RpcHelper> helper = Launch();
  lock.Lock();
  if (helper.ok() && !spare_) spare_ = *std::move(helper);
}

}  // namespace spawnd::broker
