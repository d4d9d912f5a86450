#include "broker/accept/acceptor.h"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "base/daemon/log.h"
#include "base/refusal.h"
#include "broker/accept/greeting.h"

namespace spawnd::broker {
namespace {

constexpr absl::Duration kGreetingTime = absl::Seconds(10);
constexpr absl::Duration kSweepInterval = absl::Seconds(1);
// A session is kept this long with no connection, for the caller's next command.
constexpr absl::Duration kSessionLinger = absl::Seconds(5);
// A sweep replaces the spare helper this long after a new caller took it. Sooner would slow that
// caller's first request.
constexpr absl::Duration kSpareDelay = absl::Milliseconds(20);
constexpr absl::Duration kAcceptBackoff = absl::Milliseconds(100);
// Callers that may use no profile are served only to be told so. One user can own many uids.
constexpr int kMaxUnwelcome = 16;
// The most done in one turn, so that the owner's other work goes on under a flood.
constexpr int kBatch = 32;
constexpr uint64_t kListenerKey = 0;

// What the peer has sent so far, left in the socket. Nothing at all if it has closed.
std::optional<std::string> Peek(int socket) {
  char bytes[kHttp2Preface.size()];
  const ssize_t got = recv(socket, bytes, sizeof(bytes), MSG_PEEK | MSG_DONTWAIT);
  if (got < 0 && errno == EAGAIN) return "";
  if (got <= 0) return std::nullopt;
  return std::string(bytes, got);
}

// Closing a socket with unread bytes resets it, and the peer might not see the answer.
void Discard(int socket) {
  char bytes[4096];
  recv(socket, bytes, sizeof(bytes), MSG_DONTWAIT);
}

void SayGoodbye(int socket, absl::string_view why) {
  Discard(socket);
  const std::string line = absl::StrCat("spawnd: ", why, "\n");
  send(socket, line.data(), line.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
}

void Decline(int socket, const absl::Status& why) {
  // Holding it until it speaks would defeat the limit. A gRPC client sees only the close.
  Discard(socket);
  Channels::Decline(socket, why);
}

UniqueFd AcceptOn(int listener) {
  return UniqueFd(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
}

UniqueFd Copy(int fd) { return UniqueFd(fcntl(fd, F_DUPFD_CLOEXEC, 0)); }

}  // namespace

absl::StatusOr<std::unique_ptr<Acceptor>> Acceptor::Open(SessionSetup& setup, int listener,
                                                         Identify identify) {
  std::unique_ptr<Acceptor> acceptor(new Acceptor(setup, listener, std::move(identify)));
  RETURN_IF_ERROR(Check(acceptor->fd(), "cannot watch for connections"));
  if (listener < 0) return acceptor;
  acceptor->spare_fd_ = Copy(listener);
  RETURN_IF_ERROR(Check(acceptor->spare_fd_.get(), "cannot watch for connections"));
  RETURN_IF_ERROR(acceptor->Watch(listener, EPOLLIN, kListenerKey));
  return acceptor;
}

Acceptor::Acceptor(SessionSetup& setup, int listener, Identify identify)
    : setup_(setup),
      listener_(listener),
      identify_(std::move(identify)),
      epoll_(epoll_create1(EPOLL_CLOEXEC)) {}

Acceptor::~Acceptor() = default;

absl::Status Acceptor::Watch(int fd, uint32_t events, uint64_t key) {
  epoll_event event = {.events = events, .data = {.u64 = key}};
  return Check(epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event), "cannot watch a socket");
}

absl::Time Acceptor::deadline() const { return std::min(next_sweep_, resume_accepting_); }

absl::Time Acceptor::last_kept() const {
  absl::Time last = absl::InfinitePast();
  for (const Visitor& visitor : visitors_) {
    for (const RpcLink& link : visitor.session->links()) last = std::max(last, link.last_kept());
  }
  return last;
}

void Acceptor::Work() {
  epoll_event events[kBatch];
  const int count = epoll_wait(epoll_.get(), events, kBatch, 0);
  for (int i = 0; i < count; ++i) {
    if (const uint64_t key = events[i].data.u64; key == kListenerKey) {
      Accept();
    } else if (greetings_.contains(key)) {
      Greet(key);
    }
  }
  const absl::Time now = MonotonicNow();
  if (now >= resume_accepting_) {
    const bool resumed = Watch(listener_, EPOLLIN, kListenerKey).ok();
    resume_accepting_ = resumed ? absl::InfiniteFuture() : now + kAcceptBackoff;
  }
  if (now < next_sweep_) return;
  Sweep();

  if (listener_ >= 0) setup_.helpers.KeepSpare();
}

void Acceptor::Accept() {
  if (!spare_fd_.valid()) spare_fd_ = Copy(listener_);
  UniqueFd connection = AcceptOn(listener_);
  if (connection.valid()) {
    failing_ = false;
    // One that has closed already is not worth identifying.
    if (Peek(connection.get())) Admit(std::move(connection));
    return;
  }
  if (errno == EAGAIN || errno == EINTR || errno == ECONNABORTED) return;
  const bool full = errno == EMFILE;
  if (!std::exchange(failing_, true)) {
    Log(Level::kWarning, ErrnoError("cannot accept a connection").message());
  }
  if (full && TurnAway()) return;
  // The listener stays readable, so waiting on it would spin.
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, listener_, nullptr);
  resume_accepting_ = MonotonicNow() + kAcceptBackoff;
}

// Fails if another thread takes the spare's place first.
bool Acceptor::TurnAway() {
  spare_fd_.Reset();
  UniqueFd connection = AcceptOn(listener_);
  if (!connection.valid()) return false;
  Decline(
      connection.get(),
      Refuse(reason::kLimitExceeded,
             "the broker has too many open files. Wait for spawns to end, or raise its limit."));
  connection.Reset();
  spare_fd_ = Copy(listener_);
  return true;
}

void Acceptor::Admit(UniqueFd connection) {
  const int socket = connection.get();
  const absl::StatusOr<Peer> peer = identify_(socket);
  const absl::StatusOr<Session*> session = peer.ok() ? SessionFor(peer->caller) : peer.status();
  if (const absl::Status room = session.ok() ? (*session)->BeginGreeting() : session.status();
      !room.ok()) {
    return Decline(socket, room);
  }
  const uint64_t key = next_key_++;
  greetings_[key] = {std::move(connection), *peer, *session, MonotonicNow() + kGreetingTime};
  // Edge-triggered, because a peek leaves the socket readable.
  if (!Watch(socket, EPOLLIN | EPOLLET, key).ok()) EndGreeting(key);
}

absl::StatusOr<Session*> Acceptor::SessionFor(const policy::Caller& caller) {
  policy::Caller who = caller;
  who.gid = -1;
  who.groups.clear();
  const absl::Time now = MonotonicNow();
  last_busy_ = now;
  next_sweep_ = std::min(next_sweep_, now + kSweepInterval);
  int unwelcome = 0;
  for (Visitor& visitor : visitors_) {
    unwelcome += visitor.welcome ? 0 : 1;
    if (visitor.session->caller() != who) continue;
    visitor.last_seen = now;
    return visitor.session.get();
  }
  const bool welcome =
      policy::IsKnown(setup_.queries.policies.Current()->policy(), caller, setup_.queries.config);
  if (!welcome && unwelcome >= kMaxUnwelcome) {
    return Refuse(reason::kCallerNotAllowed, "this caller may use no profile of this broker");
  }
  next_sweep_ = std::min(next_sweep_, now + kSpareDelay);
  visitors_.push_back({std::make_unique<Session>(setup_, std::move(who)), welcome, now});
  return visitors_.back().session.get();
}

void Acceptor::Greet(uint64_t key) {
  Session& session = *greetings_.at(key).session;
  const std::optional<std::string> first = Peek(greetings_.at(key).socket.get());
  const Protocol protocol = first ? ProtocolOf(*first) : Protocol::kUnknown;
  if (protocol == Protocol::kUndecided) return;

  Peer peer = std::move(greetings_.at(key).peer);
  UniqueFd socket = EndGreeting(key);
  if (!first) return;
  if (protocol == Protocol::kRpc) {
    session.AddRpc(std::move(socket), std::move(peer));
  } else if (protocol == Protocol::kChannel) {
    Discard(socket.get());
    session.AddChannel(std::move(socket));
  } else {
    SayGoodbye(socket.get(),
               "this socket speaks gRPC over HTTP/2, or the descriptor channel. Use spawnctl or a "
               "client library.");
  }
}

UniqueFd Acceptor::EndGreeting(uint64_t key) {
  Greeting greeting = std::move(greetings_.extract(key).mapped());
  greeting.session->EndGreeting();
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, greeting.socket.get(), nullptr);
  return std::move(greeting.socket);
}

void Acceptor::Sweep() {
  const absl::Time now = MonotonicNow();
  while (!greetings_.empty() && greetings_.begin()->second.deadline <= now) {
    SayGoodbye(EndGreeting(greetings_.begin()->first).get(),
               "a connection must send its first bytes within 10 s.");
  }
  visitors_.remove_if([this, now](const Visitor& visitor) {
    const bool idle = visitor.session->Sweep();
    if (!idle) last_busy_ = now;
    if (!idle || now - visitor.last_seen <= kSessionLinger) return false;
    // A later sweep finds them gone. To destroy one now could wait for its thread.
    for (RpcLink& link : visitor.session->links()) link.Close();
    return visitor.session->links().empty();
  });
  next_sweep_ = visitors_.empty() ? absl::InfiniteFuture() : now + kSweepInterval;
}

void Acceptor::Drain(absl::Time deadline) {
  for (const Visitor& visitor : visitors_) {
    for (RpcLink& link : visitor.session->links()) link.Drain();
  }
  for (const Visitor& visitor : visitors_) {
    for (RpcLink& link : visitor.session->links()) link.AwaitLost(deadline);
  }
}

}  // namespace spawnd::broker
