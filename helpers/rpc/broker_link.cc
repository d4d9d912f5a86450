#include "helpers/rpc/broker_link.h"

#include <arpa/inet.h>

#include <cstring>

#include "base/refusal.h"
#include "proto/constants.h"

namespace spawnd::rpc {
namespace {

constexpr size_t kMaxUnsentBytes = 64 << 20;
constexpr size_t kMaxUnsentFrames = 16 << 10;

size_t DescriptorsOf(const ToHelper& frame) {
  const ToHelper::Streams& has = frame.streams();
  return frame.call() == 0 ? 1 : has.input() + has.output() + has.error() + has.terminal();
}

}  // namespace

BrokerLink::BrokerLink(Loop& loop, int socket, Listener unasked)
    : Task(loop), socket_(socket), unasked_(std::move(unasked)) {
  Wake();
}

absl::StatusOr<uint64_t> BrokerLink::Begin(ToBroker request, Listener listener) {
  request.set_call(++last_call_);
  RETURN_IF_ERROR(Send(request));
  listeners_[last_call_] = std::move(listener);
  return last_call_;
}

absl::Status BrokerLink::Send(const ToBroker& frame) {
  const std::string bytes = frame.SerializeAsString();
  // A message can grow when it is written out again.
  if (bytes.size() > kMaxRpcFrameBytes) {
    return Refuse(reason::kLimitExceeded, "the request is over the limit of ", kMaxRequestBytes,
                  " bytes. Send less.");
  }
  if (outbox_.bytes() > kMaxUnsentBytes || outbox_.size() > kMaxUnsentFrames) {
    return Refuse(reason::kLimitExceeded,
                  "too many of this caller's requests are waiting for the broker. Try again.");
  }
  outbox_.Add(bytes);
  Wake();
  return absl::OkStatus();
}

void BrokerLink::Abandon(uint64_t call) {
  if (listeners_.erase(call) == 0) return;
  ToBroker frame;
  frame.set_call(call);
  frame.mutable_cancel();
  outbox_.Add(frame.SerializeAsString());
  Wake();
}

void BrokerLink::Work() {
  if (closed_) return;
  // A broker that has gone may have left answers to read.
  const bool flushed = outbox_.Flush(socket_).ok();
  const uint32_t events = flushed && !outbox_.empty() ? EPOLLIN | EPOLLOUT : EPOLLIN;
  closed_ = !Receive() || !Watch(socket_, events).ok();
  if (closed_) Unwatch(socket_);
}

bool BrokerLink::Receive() {
  char bytes[64 << 10];
  std::vector<UniqueFd> fds;
  const absl::StatusOr<size_t> got = ReceiveSome(socket_, bytes, &fds, MSG_DONTWAIT);
  if (!got.ok()) return absl::IsUnavailable(got.status());
  for (UniqueFd& fd : fds) fds_.push_back(std::move(fd));
  received_.Add({bytes, *got});
  for (uint32_t length = 0; received_.size() >= sizeof(length);) {
    memcpy(&length, received_.view().data(), sizeof(length));
    length = ntohl(length);
    if (received_.size() - sizeof(length) < length) break;
    ToHelper frame;
    if (!frame.ParseFromArray(received_.view().data() + sizeof(length), length)) return false;
    received_.Drop(sizeof(length) + length);
    if (!Dispatch(frame)) return false;
  }
  return *got != 0;
}

bool BrokerLink::Dispatch(const ToHelper& frame) {
  std::vector<UniqueFd> fds(DescriptorsOf(frame));
  if (fds.size() > fds_.size()) return false;
  for (UniqueFd& fd : fds) {
    fd = std::move(fds_.front());
    fds_.pop_front();
  }
  if (frame.call() == 0) {
    unasked_(frame, std::move(fds));
  } else if (const auto found = listeners_.find(frame.call()); found != listeners_.end()) {
    found->second(frame, std::move(fds));
    if (frame.has_finish()) listeners_.erase(found);
  }
  return true;
}

absl::Status StatusOf(const ToHelper::Finish& finish) {
  if (finish.code() == 0) return absl::OkStatus();
  return WithReason({static_cast<absl::StatusCode>(finish.code()), finish.message()},
                    finish.reason());
}

}  // namespace spawnd::rpc
