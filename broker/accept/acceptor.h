#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "broker/accept/session.h"
#include "spawnd/unique_fd.h"

namespace spawnd::broker {

// Accepts connections, learns who each is from and what it speaks, and hands it to that caller's
// session. It never blocks and has no thread: its owner polls fd() and calls Work().
class Acceptor {
 public:
  using Identify = std::function<absl::StatusOr<Peer>(int socket)>;

  // `listener` is non-blocking and stays the owner's. It may be -1.
  static absl::StatusOr<std::unique_ptr<Acceptor>> Open(SessionSetup& setup, int listener,
                                                        Identify identify);
  // Ends every spawn that came through it.
  ~Acceptor();

  int fd() const { return epoll_.get(); }
  // When Work() is due even if fd() stays quiet, by MonotonicNow().
  absl::Time deadline() const;
  void Work();

  // Takes a non-blocking connection as if it had been accepted.
  void Admit(UniqueFd connection);

  // When it last had a connection, a call or something kept, as far as its sweeps have seen.
  absl::Time last_busy() const { return last_busy_; }
  // The latest RpcLink::last_kept() of its callers.
  absl::Time last_kept() const;

  // Closes what has timed out, and forgets what has closed. Work() does this now and then.
  void Sweep();

  // Whether a connection has yet to say what it is.
  bool greeting() const { return !greetings_.empty(); }
  void CloseChannels() {
    for (const Visitor& visitor : visitors_) visitor.session->CloseChannels();
  }

  // Gives answers that are on their way until `deadline` to leave.
  void Drain(absl::Time deadline);

 private:
  // A caller that has connected lately.
  struct Visitor {
    std::unique_ptr<Session> session;
    bool welcome;  // The policy knew this caller when it first came.
    absl::Time last_seen;
  };
  // A connection that has not yet said what it is.
  struct Greeting {
    UniqueFd socket;
    Peer peer;
    Session* session;
    absl::Time deadline;
  };

  Acceptor(SessionSetup& setup, int listener, Identify identify);
  absl::Status Watch(int fd, uint32_t events, uint64_t key);
  void Accept();
  bool TurnAway();
  absl::StatusOr<Session*> SessionFor(const policy::Caller& caller);
  void Greet(uint64_t key);
  UniqueFd EndGreeting(uint64_t key);

  SessionSetup& setup_;
  const int listener_;
  const Identify identify_;
  const UniqueFd epoll_;
  // Given up for a moment when there is no other descriptor, to tell a caller so.
  UniqueFd spare_fd_;
  bool failing_ = false;  // The last accept failed, and the log has been told.
  std::list<Visitor> visitors_;
  std::map<uint64_t, Greeting> greetings_;  // Keys grow, so the first is the oldest.
  uint64_t next_key_ = 1;
  absl::Time last_busy_ = MonotonicNow();
  absl::Time next_sweep_ = absl::InfiniteFuture();
  absl::Time resume_accepting_ = absl::InfiniteFuture();
};

}  // namespace spawnd::broker
