#include "broker/accept/channels.h"

#include <sys/socket.h>

#include "base/ipc/frame.h"
#include "base/ipc/socket.h"
#include "base/refusal.h"
#include "base/text.h"
#include "spawnd/v1/channel.pb.h"

namespace spawnd::broker {
namespace {

constexpr absl::Duration kPatience = absl::Seconds(10);
constexpr absl::Duration kRetryInterval = absl::Milliseconds(20);

absl::Status UnknownChannel() {
  return Refuse(reason::kUnknownChannel,
                "channel_id does not name an open descriptor channel of this caller. Open one on "
                "the same socket, and keep it open.");
}

}  // namespace

Channels::~Channels() {
  Close();
  quota_.Recount(caller_.uid);
}

void Channels::Close() {
  const MutexLock lock(mutex_);
  for (const auto& [id, socket] : channels_) shutdown(socket->get(), SHUT_RDWR);
}

void Channels::Open(UniqueFd socket) {
  v1::ChannelMessage message;
  const std::string id = RandomHex(16);
  message.mutable_opened()->set_channel_id(id);
  shutdown(socket.get(), SHUT_RD);
  // Locked first, because the id may come back in a request at once.
  const MutexLock lock(mutex_);
  if (SendMessage(socket.get(), message, {}, MSG_DONTWAIT).ok()) {
    channels_[id] = Share(std::move(socket));
  }
}

void Channels::Decline(int socket, const absl::Status& why) {
  v1::ChannelMessage message;
  message.mutable_refused()->set_reason(ReasonOf(why));
  message.mutable_refused()->set_message(ToUtf8(why.message()));
  SendMessage(socket, message, {}, MSG_DONTWAIT).IgnoreError();
}

SharedFd Channels::Find(const std::string& id) const {
  const MutexLock lock(mutex_);
  const auto found = channels_.find(id);
  return found == channels_.end() || HungUp(found->second->get()) ? nullptr : found->second;
}

absl::Status Channels::Check(const std::string& id) const {
  return Find(id) == nullptr ? UnknownChannel() : absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<InFlightFdQuota::Reservation>> Channels::Reserve(
    const std::string& id, size_t count, const WaitContext& wait) {
  for (const absl::Time deadline = MonotonicNow() + kPatience; MonotonicNow() < deadline;) {
    const SharedFd channel = Find(id);
    if (channel == nullptr) return UnknownChannel();
    if (auto room = quota_.Reserve(caller_, channel, count)) return room;
    RETURN_IF_ERROR(wait.Poll({}, kRetryInterval));
  }
  return Refuse(reason::kLimitExceeded,
                "this caller has left too many descriptors unread on its channels for ",
                absl::FormatDuration(kPatience), ". Read a frame for each Started event.");
}

void Channels::Prune() {
  const MutexLock lock(mutex_);
  std::erase_if(channels_, [](const auto& keyed) { return HungUp(keyed.second->get()); });
  quota_.Recount(caller_.uid);
}

size_t Channels::size() const {
  const MutexLock lock(mutex_);
  return channels_.size();
}

}  // namespace spawnd::broker
