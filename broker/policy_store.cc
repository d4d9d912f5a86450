#include "broker/policy_store.h"

#include "base/status.h"
#include "broker/event.h"
#include "policy/load.h"

namespace spawnd::broker {
namespace {

// A survey looks at every profile's sources, so it is reused for this many times as long as it took
// in processor time: a few milliseconds for a small policy, and a bounded share of the broker's
// time for a huge one.
constexpr int kSurveyReuse = 20;

absl::Duration ThreadTime() {
  timespec used;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
  return absl::DurationFromTimespec(used);
}

}  // namespace

std::shared_ptr<const policy::ProtectedPaths> LoadedPolicy::ProtectedPaths(
    const policy::BrokerFacts& facts, const Account& worker, const policy::Views& views) const {
  std::unique_lock all(mutex_);
  Survey& survey = surveys_[{worker.uid, worker.home}];
  all.unlock();
  const std::lock_guard lock(survey.mutex);
  if (survey.paths == nullptr || MonotonicNow() > survey.expiry) {
    const absl::Duration before = ThreadTime();
    survey.paths = std::make_shared<policy::ProtectedPaths>(policy_, facts, worker.home, views);
    survey.expiry = MonotonicNow() + (ThreadTime() - before) * kSurveyReuse;
  }
  return survey.paths;
}

absl::StatusOr<policy::Policy> PolicyStore::Read() const {
  if (path_.empty()) return policy::BuiltinPolicy();
  return policy::LoadPolicy(
      path_, {.owner = facts_.owner.uid, .home = facts_.owner.home, .system = facts_.system});
}

absl::Status PolicyStore::Load() {
  // Or an older text could be the last to be put in force.
  const std::lock_guard one_at_a_time(loading_);
  auto loaded = std::make_shared<const LoadedPolicy>(Read());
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
