#include "client/cpp/descriptor_channel.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <climits>
#include <vector>

#include "base/ipc/frame.h"
#include "base/ipc/socket.h"
#include "base/refusal.h"
#include "base/status.h"
#include "proto/constants.h"
#include "spawnd/v1/channel.pb.h"

namespace spawnd::client {
namespace {

bool Poll(int fd, short events, int timeout_ms) {
  pollfd entry = {.fd = fd, .events = events};
  return TEMP_FAILURE_RETRY(poll(&entry, 1, timeout_ms)) > 0;
}

// The frame carries a reason but no status code.
absl::Status Refusal(const v1::ChannelRefused& refused) {
  absl::StatusCode code = absl::StatusCode::kUnavailable;
  for (const Reason& known : {reason::kCallerNotAllowed, reason::kLimitExceeded}) {
    if (known.name == refused.reason()) code = known.code;
  }
  return WithReason(absl::Status(code, refused.message()), refused.reason());
}

Descriptors SortByRole(const v1::SpawnDescriptors& message, std::vector<UniqueFd> fds) {
  Descriptors result;
  for (int i = 0; i < message.descriptors_size(); ++i) {
    const v1::Descriptor& entry = message.descriptors(i);
    switch (entry.role()) {
      case v1::Descriptor::ROLE_STDIN:
        result.input = std::move(fds[i]);
        break;
      case v1::Descriptor::ROLE_STDOUT:
        result.output = std::move(fds[i]);
        break;
      case v1::Descriptor::ROLE_STDERR:
        result.error = std::move(fds[i]);
        break;
      case v1::Descriptor::ROLE_TERMINAL:
        result.terminal = std::move(fds[i]);
        break;
      case v1::Descriptor::ROLE_EXTRA:
        result.extras[entry.worker_fd()] = std::move(fds[i]);
        break;
      case v1::Descriptor::ROLE_PIDFD:
        result.pidfd = std::move(fds[i]);
        break;
      default:
        break;
    }
  }
  return result;
}

}  // namespace

DescriptorChannel::DescriptorChannel(UniqueFd socket) : socket_(std::move(socket)) {
  // If the broker has already closed the connection, AwaitOpened finds out why.
  send(socket_.get(), kChannelPreamble, sizeof(kChannelPreamble) - 1, MSG_NOSIGNAL);
}

absl::Status DescriptorChannel::AwaitOpened(absl::Duration patience) {
  RETURN_IF_ERROR(SetNonBlocking(socket_.get(), false));
  if (!Poll(socket_.get(), POLLIN,
            std::clamp<int64_t>(absl::ToInt64Milliseconds(patience), 0, INT_MAX))) {
    return absl::UnavailableError(absl::StrCat("the broker did not answer in ",
                                               absl::ToDoubleSeconds(patience),
                                               " s. Check that spawnd is running."));
  }
  const auto first = ReceiveMessage<v1::ChannelMessage>(socket_.get(), kMaxChannelFrameBytes);
  if (IsClosed(first.status())) {
    return absl::UnavailableError("the broker closed the connection. See its log.");
  }
  if (first.ok() && first->has_refused()) return Refusal(first->refused());
  if (!first.ok() || !first->has_opened()) {
    return absl::UnavailableError("the socket's answer is not a spawnd broker's. Check its path.");
  }
  id_ = first->opened().channel_id();
  return absl::OkStatus();
}

bool DescriptorChannel::closed() const { return Poll(socket_.get(), POLLRDHUP, 0); }

absl::Status DescriptorChannel::ReadFrame() {
  RETURN_IF_ERROR(failure_);
  std::vector<UniqueFd> fds;
  const auto frame = ReceiveMessage<v1::ChannelMessage>(socket_.get(), kMaxChannelFrameBytes, &fds);
  if (frame.ok() && !frame->has_descriptors()) return absl::OkStatus();
  if (frame.ok() && std::ssize(fds) == frame->descriptors().descriptors_size()) {
    unclaimed_[frame->descriptors().spawn_id()] = {SortByRole(frame->descriptors(), std::move(fds)),
                                                   newest_claim_};
    return absl::OkStatus();
  }
  failure_ = frame.ok() ? absl::DataLossError("the broker sent the wrong number of descriptors")
                        : frame.status();
  if (IsClosed(failure_)) failure_ = absl::UnavailableError("lost the connection to the broker");
  // The stream may be in the middle of a frame. Now closed() is true, so later calls reconnect.
  shutdown(socket_.get(), SHUT_RDWR);
  return failure_;
}

DescriptorChannel::Claim::Claim(DescriptorChannel& channel) : channel_(channel) {
  const std::lock_guard lock(channel_.mutex_);
  number_ = ++channel_.newest_claim_;
  channel_.claims_.insert(number_);
}

absl::StatusOr<Descriptors> DescriptorChannel::Claim::Take(const std::string& spawn_id) {
  const std::lock_guard lock(channel_.mutex_);
  while (!channel_.unclaimed_.contains(spawn_id)) RETURN_IF_ERROR(channel_.ReadFrame());
  taken_ = true;
  return std::move(channel_.unclaimed_.extract(spawn_id).mapped().descriptors);
}

// A call can fail after its frame was sent, and its caller then never learns the spawn's id. Such a
// frame is closed once every claim that could have been its owner has ended.
DescriptorChannel::Claim::~Claim() {
  const std::lock_guard lock(channel_.mutex_);
  while (!taken_ && Poll(channel_.socket_.get(), POLLIN, 0) && channel_.ReadFrame().ok()) {
  }
  std::set<uint64_t>& claims = channel_.claims_;
  claims.erase(number_);
  std::erase_if(channel_.unclaimed_, [&claims](const auto& entry) {
    return claims.empty() || *claims.begin() > entry.second.newest_claim;
  });
}

}  // namespace spawnd::client
