#include "broker/accept/channels.h"

#include <sys/socket.h>

#include "base/ipc/frame.h"
#include "base/refusal.h"
#include "base/text.h"
#include "spawnd/v1/channel.pb.h"

namespace spawnd::broker {
namespace {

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

Channels::~Channels() {
  for (const auto& [id, socket] : channels_) shutdown(socket->get(), SHUT_RDWR);
  unread_.Recount(caller_.uid);
}

void Channels::Open(UniqueFd socket) {
  v1::ChannelMessage message;
  const std::string id = RandomHex(16);
  message.mutable_opened()->set_channel_id(id);
  shutdown(socket.get(), SHUT_RD);
  // Locked first, because the id may come back in a request at once.
  const std::lock_guard lock(mutex_);
  if (SendMessage(socket.get(), message, {}, MSG_DONTWAIT).ok()) {
    channels_[id] = std::make_shared<UniqueFd>(std::move(socket));
  }
}

void Channels::Decline(int socket, const absl::Status& why) {
  v1::ChannelMessage message;
  message.mutable_refused()->set_reason(ReasonOf(why));
  message.mutable_refused()->set_message(ToUtf8(why.message()));
  SendMessage(socket, message, {}, MSG_DONTWAIT).IgnoreError();
}

InFlightFdQuota::Socket Channels::Find(const std::string& id) const {
  const std::lock_guard lock(mutex_);
  const auto found = channels_.find(id);
  return found == channels_.end() || HungUp(found->second->get()) ? nullptr : found->second;
}

absl::Status Channels::Check(const std::string& id) const {
  return Find(id) == nullptr ? UnknownChannel() : absl::OkStatus();
}

absl::Status Channels::Send(const std::string& id, const v1::ChannelMessage& message,
                            const std::vector<int>& fds, const Event& cancelled) {
  for (const absl::Time deadline = MonotonicNow() + kPatience; MonotonicNow() < deadline;) {
    const InFlightFdQuota::Socket socket = Find(id);
    if (socket == nullptr) return UnknownChannel();
    absl::Status sent = unread_.Send(caller_, socket, message.SerializeAsString(), fds);
    if (sent.ok()) return sent;
    if (!absl::IsUnavailable(sent)) return HungUp(socket->get()) ? UnknownChannel() : sent;
    pollfd wake[] = {{.fd = cancelled.fd(), .events = POLLIN}};
    RETURN_IF_ERROR(PollUntil(wake, MonotonicNow() + kRetryInterval));
    if (cancelled.raised()) return Refuse(reason::kCancelled, "the call was cancelled");
  }
  return Refuse(reason::kLimitExceeded,
                "this caller has left too many descriptors unread on its channels for ",
                absl::FormatDuration(kPatience), ". Read a frame for each Started event.");
}

void Channels::Prune() {
  const std::lock_guard lock(mutex_);
  std::erase_if(channels_, [](const auto& keyed) { return HungUp(keyed.second->get()); });
  unread_.Recount(caller_.uid);
}

size_t Channels::size() const {
  const std::lock_guard lock(mutex_);
  return channels_.size();
}

}  // namespace spawnd::broker
