#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>

#include "helpers/rpc/broker_link.h"

namespace spawnd::rpc {

// Follows the caller's spawns in the frames of the link, and tells its Watch calls of them.
class Watchers final : public BrokerLink::Observer {
 public:
  // It gets each WatchEvent, serialized.
  using Watcher = std::function<void(const std::string&)>;

  void Add(const Watcher& watcher, uint64_t connection) { watchers_[&watcher] = connection; }
  void Remove(const Watcher& watcher) { watchers_.erase(&watcher); }

  // Whether its Started has come, and its Exited has not.
  bool IsRunning(const std::string& id) const { return running_.contains(id); }

  void OnBegin(const ToBroker& request) override;
  void OnFrame(const ToHelper& frame) override;

 private:
  struct Spawn {
    std::string id;
    // Until it has started: its labels, and the denials that have overtaken Started.
    std::map<std::string, std::string> labels;
    std::vector<std::string> early;
  };

  void Start(Spawn& spawn, const std::string& reply);
  void End(const Spawn& spawn, const ToHelper& frame);
  void Tell(const Spawn& spawn, v1::WatchEvent event);

  std::map<uint64_t, Spawn> by_call_;
  std::set<std::string> running_;
  std::map<const Watcher*, uint64_t> watchers_;  // With the number of its connection.
};

}  // namespace spawnd::rpc
