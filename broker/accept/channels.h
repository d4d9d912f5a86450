#pragma once

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "base/daemon/event.h"
#include "broker/accept/fd_quota.h"
#include "spawnd/unique_fd.h"

namespace spawnd::v1 {
class ChannelMessage;
}

namespace spawnd::broker {

// One caller's descriptor channels. Safe to share between threads.
class Channels {
 public:
  // Both arguments must outlive this.
  Channels(const policy::Caller& caller, InFlightFdQuota& unread)
      : caller_(caller), unread_(unread) {}
  ~Channels();

  // Takes a connection whose preamble has been read, and tells it its id.
  void Open(UniqueFd socket);

  // Tells such a connection why it is not taken.
  static void Decline(int socket, const absl::Status& why);

  // Refuses an id that is not one of this caller's open channels.
  absl::Status Check(const std::string& id) const;

  // Waits a while for a caller that is behind with its reading, unless `cancelled` is raised.
  absl::Status Send(const std::string& id, const v1::ChannelMessage& message,
                    const std::vector<int>& fds, const Event& cancelled);

  // Forgets the channels that have closed.
  void Prune();

  size_t size() const;

 private:
  // Null unless it is open.
  InFlightFdQuota::Socket Find(const std::string& id) const;

  const policy::Caller& caller_;
  InFlightFdQuota& unread_;
  mutable std::mutex mutex_;
  std::map<std::string, InFlightFdQuota::Socket> channels_;
};

}  // namespace spawnd::broker
