#ifndef SPAWND_BROKER_CHANNELS_H_
#define SPAWND_BROKER_CHANNELS_H_

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "broker/event.h"
#include "spawnd/unique_fd.h"

namespace spawnd::v1 {
class ChannelMessage;
}

namespace spawnd::broker {

// One caller's descriptor channels. Safe to share between threads.
class Channels {
 public:
  // Takes a connection whose preamble has been read, and tells it its id.
  void Open(UniqueFd socket);

  // Tells such a connection why it is not taken.
  static void Decline(int socket, const absl::Status& why);

  // Refuses an id that is not one of this caller's open channels.
  absl::Status Check(const std::string& id);

  // Waits a while for a caller that is behind with its reading, unless `cancelled` is raised.
  absl::Status Send(const std::string& id, const v1::ChannelMessage& message,
                    const std::vector<int>& fds, const Event& cancelled);

  // Forgets the channels that have closed.
  void Prune();

  size_t size() const;

 private:
  struct Channel {
    UniqueFd socket;
    int unread = 0;  // As the kernel counts it. Never too low.
  };

  absl::Status TrySend(const std::string& id, const v1::ChannelMessage& message,
                       const std::vector<int>& fds);
  bool Backlogged();
  void Recount(Channel& channel);

  mutable std::mutex mutex_;
  std::map<std::string, Channel> channels_;
  int unread_ = 0;  // The sum over channels_.
};

}  // namespace spawnd::broker

#endif  // SPAWND_BROKER_CHANNELS_H_
