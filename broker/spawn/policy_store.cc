#include "broker/spawn/policy_store.h"

#include "base/status.h"
#include "policy/model/parse/load.h"

namespace spawnd::broker {

absl::StatusOr<policy::Policy> PolicyStore::Read() const {
  if (path_.empty()) return policy::BuiltinPolicy();
  return policy::LoadPolicy(
      path_, {.owner = config_.owner.uid, .home = config_.owner.home, .system = config_.system});
}

absl::Status PolicyStore::Load() {
  // Or an older text could be the last to be put in force.
  const std::lock_guard one_at_a_time(loading_);
  auto loaded = std::make_shared<const LoadedPolicy>(Read(), config_, watcher_);
  absl::Status problem = loaded->problem();
  const std::lock_guard lock(mutex_);
  if (problem.ok() || current_ == nullptr || !current_->problem().ok()) current_.swap(loaded);
  return problem;
}

bool PolicyStore::IsIrreplaceable() const {
  const std::shared_ptr<const LoadedPolicy> loaded = Current();
  return loaded->problem().ok() && policy::FilesHaveChanged(loaded->policy()) && !Read().ok();
}

std::shared_ptr<const LoadedPolicy> PolicyStore::Current() const {
  const std::lock_guard lock(mutex_);
  return current_;
}

}  // namespace spawnd::broker
