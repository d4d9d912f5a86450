#pragma once

#include <deque>
#include <map>
#include <memory>

#include "helpers/rpc/detached/spawn.h"

namespace spawnd::rpc {

// One caller's detached spawns, running and finished, and the limits that they share.
class DetachedSpawns final : public Task {
 public:
  using Task::Task;

  // Null if there is none.
  std::shared_ptr<DetachedSpawn> Find(const std::string& id) const;
  void Forget(const std::string& id);
  // Adds those that have ended to the broker's answer.
  void Complete(v1::ListResponse& list) const;
  bool empty() const { return by_id_.empty(); }

  // For its spawns.
  void Add(const std::shared_ptr<DetachedSpawn>& spawn);
  void NoteEnd(const DetachedSpawn& spawn);
  void NoteGrowth(size_t bytes);

 private:
  struct Ended {
    std::string id;
    absl::Time expiry;
  };

  void Work() override;
  void LimitOutput();

  std::map<std::string, std::shared_ptr<DetachedSpawn>> by_id_;
  std::deque<Ended> ended_;  // Oldest first.
  size_t most_output_ = 0;   // An upper bound on the memory of their output.
};

}  // namespace spawnd::rpc
