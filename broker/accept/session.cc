#include "broker/accept/session.h"

#include <algorithm>

#include "base/refusal.h"

namespace spawnd::broker {
namespace {

constexpr ssize_t kMaxConnections = 2048;
constexpr ssize_t kMaxConnectionsPerUid = 8192;
// A caller at its limit must not make the acceptor count again for every attempt.
constexpr absl::Duration kRecountInterval = absl::Milliseconds(20);

}  // namespace

ssize_t Tally::Add(uid_t uid, ssize_t change) {
  const MutexLock lock(mutex_);
  const ssize_t count = counts_[uid] += change;
  if (count == 0) counts_.erase(uid);
  return count;
}

ssize_t Session::Retally() {
  ssize_t own = greeting_ + requester_.channels.size();
  for (const RpcLink& link : links_) own += link.connections();
  return setup_.connections.Add(caller().uid, own - std::exchange(tallied_, own));
}

bool Session::HasRoom() {
  const ssize_t all = Retally();
  // Whatever its workers do, the caller outside can still get in to stop them.
  const bool inside = caller().parent != nullptr || caller().escaped;
  return tallied_ < kMaxConnections && all < kMaxConnectionsPerUid - (inside ? kMaxConnections : 0);
}

absl::Status Session::BeginGreeting() {
  if (!HasRoom() && MonotonicNow() - last_sweep_ > kRecountInterval) Sweep();
  if (!HasRoom()) {
    return Refuse(reason::kLimitExceeded, "a caller may have ", kMaxConnections,
                  " connections at once, and ", kMaxConnectionsPerUid,
                  " with all of its workers. Close some, or share one client.");
  }
  // Now, while a refusal can still reach the caller on its channel.
  if (links_.empty() || !links_.back().serving()) {
    ASSIGN_OR_RETURN(RpcHelper helper, setup_.helpers.Take());
    absl::Status started =
        links_.emplace_back(std::move(helper), requester_, setup_.spawner, setup_.queries).Start();
    if (!started.ok()) {
      links_.pop_back();
      return started;
    }
  }
  ++greeting_;
  return absl::OkStatus();
}

bool Session::Sweep() {
  last_sweep_ = MonotonicNow();
  // A connection that has yet to say what it is will be given to the last.
  links_.remove_if([this](const RpcLink& link) {
    return link.lost() && !link.has_calls() && (greeting_ == 0 || &link != &links_.back());
  });
  for (RpcLink& link : links_) link.Prune();
  requester_.channels.Prune();
  Retally();
  return tallied_ == 0 && std::ranges::none_of(links_, [](const RpcLink& link) {
           return link.has_calls() || link.last_kept() != absl::InfinitePast();
         });
}

}  // namespace spawnd::broker
