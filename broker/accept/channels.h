#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "base/daemon/mutex.h"
#include "base/daemon/wait.h"
#include "broker/accept/fd_quota.h"
#include "spawnd/unique_fd.h"

namespace spawnd::broker {

// One caller's descriptor channels. Safe to share between threads.
class Channels {
 public:
  // Both arguments must outlive this.
  Channels(const policy::Caller& caller, InFlightFdQuota& quota) : caller_(caller), quota_(quota) {}
  ~Channels();

  // Takes a connection whose preamble has been read, and tells it its id.
  void Open(UniqueFd socket);

  // Tells such a connection why it is not taken.
  static void Decline(int socket, const absl::Status& why);

  // Refuses an id that is not one of this caller's open channels.
  absl::Status Check(const std::string& id) const;

  // Makes room on one for `count` descriptors. It waits a while for a caller that is behind.
  absl::StatusOr<std::unique_ptr<InFlightFdQuota::Reservation>> Reserve(const std::string& id,
                                                                        size_t count,
                                                                        const WaitContext& wait);

  // Forgets the channels that have closed.
  void Prune();
  // Shuts them all down.
  void Close();

  size_t size() const;

 private:
  // Null unless it is open.
  SharedFd Find(const std::string& id) const;

  const policy::Caller& caller_;
  InFlightFdQuota& quota_;
  mutable Mutex mutex_;
  std::map<std::string, SharedFd> channels_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace spawnd::broker
