#include "broker/channels.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "base/frame.h"
#include "base/refusal.h"
#include "base/text.h"
#include "spawnd/v1/channel.pb.h"

namespace spawnd::broker {
namespace {

// The kernel charges descriptors in flight to their sender, and past its limit on open files the
// broker could send none to anybody. This is room for some 170 frames.
constexpr int kMaxUnreadBytes = 128 << 10;
constexpr absl::Duration kPatience = absl::Seconds(10);
constexpr absl::Duration kRetryInterval = absl::Milliseconds(20);

bool HungUp(int socket) {
  pollfd state = {.fd = socket};
  return poll(&state, 1, 0) > 0;
}

absl::Status UnknownChannel() {
  return Refuse(reason::kUnknownChannel,
                "channel_id does not name an open descriptor channel of this caller. Open one on "
                "the same socket, and keep it open.");
}

}  // namespace

void Channels::Open(UniqueFd socket) {
  v1::ChannelMessage message;
  const std::string id = RandomHex(16);
  message.mutable_opened()->set_channel_id(id);
  shutdown(socket.get(), SHUT_RD);
  // Locked first, because the id may come back in a request at once.
  const std::lock_guard lock(mutex_);
  if (SendMessage(socket.get(), message, {}, MSG_DONTWAIT).ok()) {
    channels_[id].socket = std::move(socket);
  }
}

void Channels::Decline(int socket, const absl::Status& why) {
  v1::ChannelMessage message;
  message.mutable_refused()->set_reason(ReasonOf(why));
  message.mutable_refused()->set_message(ToUtf8(why.message()));
  SendMessage(socket, message, {}, MSG_DONTWAIT).IgnoreError();
}

absl::Status Channels::Check(const std::string& id) {
  const std::lock_guard lock(mutex_);
  const auto found = channels_.find(id);
  if (found == channels_.end() || HungUp(found->second.socket.get())) return UnknownChannel();
  return absl::OkStatus();
}

absl::Status Channels::Send(const std::string& id, const v1::ChannelMessage& message,
                            const std::vector<int>& fds, const Event& cancelled) {
  for (const absl::Time deadline = MonotonicNow() + kPatience; MonotonicNow() < deadline;) {
    if (absl::Status sent = TrySend(id, message, fds); !absl::IsUnavailable(sent)) return sent;
    pollfd wake[] = {{.fd = cancelled.fd(), .events = POLLIN}};
    RETURN_IF_ERROR(PollUntil(wake, MonotonicNow() + kRetryInterval));
    if (cancelled.raised()) return Refuse(reason::kCancelled, "the call was cancelled");
  }
  return Refuse(reason::kLimitExceeded,
                "this caller has left too many descriptors unread on its channels for ",
                absl::FormatDuration(kPatience), ". Read a frame for each Started event.");
}

absl::Status Channels::TrySend(const std::string& id, const v1::ChannelMessage& message,
                               const std::vector<int>& fds) {
  const std::lock_guard lock(mutex_);
  const auto found = channels_.find(id);
  if (found == channels_.end() || HungUp(found->second.socket.get())) return UnknownChannel();
  if (Backlogged()) return absl::UnavailableError("unread frames");
  absl::Status sent = SendMessage(found->second.socket.get(), message, fds, MSG_DONTWAIT);
  if (!sent.ok() && errno == EPIPE) return UnknownChannel();
  Recount(found->second);
  return sent;
}

bool Channels::Backlogged() {
  if (unread_ < kMaxUnreadBytes) return false;
  for (auto& [id, channel] : channels_) {
    if (channel.unread > 0) Recount(channel);
  }
  return unread_ >= kMaxUnreadBytes;
}

void Channels::Recount(Channel& channel) {
  unread_ -= channel.unread;
  ioctl(channel.socket.get(), SIOCOUTQ, &channel.unread);
  unread_ += channel.unread;
}

void Channels::Prune() {
  const std::lock_guard lock(mutex_);
  for (auto it = channels_.begin(); it != channels_.end();) {
    // A caller can shut a channel down and still keep what is queued on it.
    const bool closed = HungUp(it->second.socket.get());
    if (closed) Recount(it->second);
    it = closed && it->second.unread == 0 ? channels_.erase(it) : std::next(it);
  }
}

size_t Channels::size() const {
  const std::lock_guard lock(mutex_);
  return channels_.size();
}

}  // namespace spawnd::broker
