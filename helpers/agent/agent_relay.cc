#include "helpers/agent/agent_relay.h"

#include <sys/socket.h>

#include "base/ssh/wire.h"

namespace spawnd::gates {
namespace {

constexpr size_t kLengthBytes = 4;
// OpenSSH's own limit.
constexpr size_t kMaxMessageBytes = 256 << 10;

}  // namespace

pollfd AgentRelay::Wanted() const {
  const bool with_worker = state_ == State::kReadRequest || state_ == State::kWriteReply;
  const bool reading = state_ == State::kReadRequest || state_ == State::kReadReply;
  return {.fd = (with_worker ? worker_ : upstream_).get(),
          .events = static_cast<short>(reading ? POLLIN : POLLOUT)};
}

bool AgentRelay::Advance() {
  const pollfd wanted = Wanted();
  if (wanted.events == POLLIN ? Read() : Write()) return true;
  if (wanted.fd == worker_.get()) return false;
  // A hang-up could kill the client with SIGPIPE, so it gets failures from now on.
  filter_.LostAgent();
  upstream_.Reset();
  Reply(kAgentFailure);
  return true;
}

bool AgentRelay::Read() {
  // The length reads as zero until all of it is there.
  const auto whole_size = [this] { return kLengthBytes + WireReader(message_).Uint32(); };
  const size_t had = message_.size();
  message_.resize(whole_size());
  const ssize_t got = recv(Wanted().fd, &message_[had], message_.size() - had, MSG_DONTWAIT);
  message_.resize(had + std::max<ssize_t>(got, 0));
  if (got <= 0) return got < 0 && errno == EAGAIN;

  const bool is_request = state_ == State::kReadRequest;
  if (whole_size() > kLengthBytes + kMaxMessageBytes) {
    if (is_request) filter_.Malformed();
    return false;
  }
  if (message_.size() < whole_size()) return true;
  if (is_request) return OnRequest();
  Reply(filter_.Answer(WireReader(message_).String()));
  return true;
}

bool AgentRelay::OnRequest() {
  using Verdict = AgentFilter::Verdict;
  const Verdict verdict =
      upstream_.valid() ? filter_.Check(WireReader(message_).String()) : Verdict::kRefuse;
  if (verdict == Verdict::kForward) {
    state_ = State::kWriteRequest;
  } else {
    Reply(kAgentFailure);
  }
  return verdict != Verdict::kClose;
}

void AgentRelay::Reply(absl::string_view reply) {
  message_ = WireString(reply);
  state_ = State::kWriteReply;
}

bool AgentRelay::Write() {
  const ssize_t sent =
      send(Wanted().fd, message_.data(), message_.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  if (sent < 0) return errno == EAGAIN;
  message_.erase(0, sent);
  if (message_.empty()) {
    state_ = state_ == State::kWriteRequest ? State::kReadReply : State::kReadRequest;
  }
  return true;
}

}  // namespace spawnd::gates
