#include "helpers/rpc/broker_link.h"

#include <arpa/inet.h>
#include <sys/socket.h>

#include <csignal>
#include <cstring>

#include "base/daemon/event.h"
#include "base/refusal.h"
#include "base/ssh/wire.h"
#include "proto/constants.h"

namespace spawnd::rpc {
namespace {

constexpr size_t kMaxUnsentBytes = 64 << 20;
constexpr size_t kMaxCallsWhileBehind = 16 << 10;

size_t DescriptorsOf(const ToHelper& frame) {
  const ToHelper::Streams& has = frame.streams();
  return frame.has_connection() ? 1 : has.input() + has.output() + has.error() + has.terminal();
}

}  // namespace

BrokerLink::BrokerLink(Loop& loop, int socket, Listener unasked, Observer& observer)
    : Task(loop), socket_(socket), unasked_(std::move(unasked)), observer_(observer) {
  Wake();
}

absl::StatusOr<uint64_t> BrokerLink::Begin(ToBroker request, Listener listener) {
  request.set_call(++last_call_);
  request.set_arrived(absl::ToUnixNanos(MonotonicNow()));
  // A message can grow when it is written out again.
  if (request.ByteSizeLong() > kMaxRpcFrameBytes) {
    return Refuse(reason::kLimitExceeded, "the request is over the limit of ", kMaxRequestBytes,
                  " bytes. Send less.");
  }
  if (congested()) {
    return Refuse(reason::kLimitExceeded,
                  "too many of this caller's requests are waiting for the broker. Try again.");
  }
  Send(request);
  observer_.OnBegin(request);
  listeners_[last_call_] = std::move(listener);
  return last_call_;
}

bool BrokerLink::congested() const {
  return unsent_.size() > (listeners_.size() > kMaxCallsWhileBehind ? 0 : kMaxUnsentBytes);
}

void BrokerLink::Send(const ToBroker& frame) {
  // A frame has the layout of a string in SSH.
  unsent_.Add(WireString(frame.SerializeAsString()));
  Wake();
}

void BrokerLink::Abandon(uint64_t call) {
  if (listeners_.erase(call) != 0) Cancel(call);
}

void BrokerLink::Cancel(uint64_t call) {
  ToBroker frame;
  frame.set_call(call);
  frame.mutable_cancel();
  Send(frame);
}

std::shared_ptr<const void> BrokerLink::Keep() {
  const auto entry = kept_.insert(MonotonicNow());
  return {&*entry, [this, entry](const void*) {
            kept_.erase(entry);
            kept_changed_ = true;
            Wake();
          }};
}

void BrokerLink::ReportKept() {
  ToBroker frame;
  frame.mutable_kept()->set_ends(ended_execs_);
  if (!kept_.empty()) frame.mutable_kept()->set_latest(absl::ToUnixNanos(*kept_.rbegin()));
  Send(frame);
}

void BrokerLink::Work() {
  if (closed_) return;
  if (std::exchange(kept_changed_, false)) ReportKept();

  // Not with sendmsg, which could put descriptors in flight at the cost of the broker's user.
  const ssize_t sent = unsent_.size() == 0 ? 0
                                           : send(socket_, unsent_.view().data(), unsent_.size(),
                                                  MSG_DONTWAIT | MSG_NOSIGNAL);
  const bool open = sent >= 0 || errno == EAGAIN;
  if (sent > 0) unsent_.Drop(sent);
  const uint32_t events = open && unsent_.size() != 0 ? EPOLLIN | EPOLLOUT : EPOLLIN;
  // A broker that has gone may have left answers to read.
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
  observer_.OnFrame(frame);
  if (frame.has_streams()) running_execs_.insert(frame.call());
  if (frame.has_finish() && running_execs_.erase(frame.call()) != 0) {
    ++ended_execs_;
    kept_changed_ = true;
    Wake();
  }
  if (frame.has_connection()) {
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

v1::Exited ExitOf(const ToHelper& frame) {
  if (v1::SpawnEvent event; event.ParseFromString(frame.reply()) && event.has_exited()) {
    return event.exited();
  }
  v1::Exited killed;
  killed.set_signal(SIGKILL);
  killed.set_cause(v1::Exited::CAUSE_STOPPED);
  return killed;
}

}  // namespace spawnd::rpc
