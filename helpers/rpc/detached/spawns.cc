#include "helpers/rpc/detached/spawns.h"

#include <algorithm>
#include <set>

#include "base/daemon/event.h"

namespace spawnd::rpc {
namespace {

constexpr absl::Duration kKeepTime = absl::Hours(24);
constexpr size_t kMaxFinished = 1024;
constexpr size_t kMaxOutputBytes = 256 << 20;
// So much is freed at a time, so that they are not counted again for every piece.
constexpr size_t kFreedBytes = 4 << 20;

}  // namespace

std::shared_ptr<DetachedSpawn> DetachedSpawns::Find(const std::string& id) const {
  const auto found = by_id_.find(id);
  return found == by_id_.end() ? nullptr : found->second;
}

void DetachedSpawns::Forget(const std::string& id) {
  if (const auto spawn = Find(id)) spawn->WakeCalls();
  by_id_.erase(id);
  std::erase_if(ended_, [&id](const Ended& ended) { return ended.id == id; });
}

// The broker's list may be a moment older or newer than the helper's. Each spawn is in one place.
void DetachedSpawns::Complete(v1::ListResponse& list) const {
  std::set<std::string> listed;
  google::protobuf::RepeatedPtrField<v1::SpawnInfo> spawns;
  for (v1::SpawnInfo& info : *list.mutable_spawns()) {
    listed.insert(info.spawn_id());
    const auto spawn = Find(info.spawn_id());
    if (spawn == nullptr || !spawn->ending()) spawns.Add(std::move(info));
  }
  for (const auto& [id, spawn] : by_id_) {
    if (!spawn->ending() && !listed.contains(id)) *spawns.Add() = spawn->info();
  }
  list.mutable_spawns()->Swap(&spawns);
  for (const Ended& ended : ended_) *list.add_finished() = by_id_.at(ended.id)->info();
}

void DetachedSpawns::Add(const std::shared_ptr<DetachedSpawn>& spawn) {
  by_id_.emplace(spawn->info().spawn_id(), spawn);
}

void DetachedSpawns::NoteEnd(const DetachedSpawn& spawn) {
  ended_.push_back({spawn.info().spawn_id(), MonotonicNow() + kKeepTime});
  Wake();
}

void DetachedSpawns::NoteGrowth(size_t bytes) {
  most_output_ += bytes;
  if (most_output_ > kMaxOutputBytes) Wake();
}

void DetachedSpawns::Work() {
  while (ended_.size() > kMaxFinished || (!ended_.empty() && ended_[0].expiry <= MonotonicNow())) {
    Forget(std::string(ended_[0].id));
  }
  if (!ended_.empty()) WakeAt(ended_[0].expiry);
  if (most_output_ > kMaxOutputBytes) LimitOutput();
}

// The spawns that hold the most lose their oldest output. One that is being read goes last.
void DetachedSpawns::LimitOutput() {
  std::vector<DetachedSpawn*> spawns;
  most_output_ = 0;
  for (const auto& [id, spawn] : by_id_) {
    most_output_ += spawn->output().memory();
    spawns.push_back(spawn.get());
  }
  const auto rank = [](DetachedSpawn* spawn) {
    const KeptOutput& output = spawn->output();
    return std::tuple(output.CanShrink(), spawn->reader.call == nullptr, output.memory());
  };
  while (most_output_ > kMaxOutputBytes - kFreedBytes) {
    KeptOutput& largest = (*std::ranges::max_element(spawns, {}, rank))->output();
    if (!largest.CanShrink()) return;
    most_output_ -= largest.memory();
    largest.Shrink();
    most_output_ += largest.memory();
  }
}

}  // namespace spawnd::rpc
