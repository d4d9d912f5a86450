#include "broker/cache/planner.h"

#include "base/daemon/event.h"
#include "broker/sandboxes/guard/user_settings.h"
#include "broker/secrets/impersonation.h"
#include "policy/model/backends.h"

namespace spawnd::broker {
namespace {

// A survey looks at every profile's sources. Even after a change it is reused for this many times
// as long as it took in processor time: a few milliseconds for a small policy, and a bounded share
// of the broker's time for a huge one.
constexpr int kSurveyReuse = 20;
constexpr size_t kMaxMemos = 64;
constexpr size_t kMaxMemoBytes = 384 << 10;

absl::Duration ThreadTime() {
  timespec used;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
  return absl::DurationFromTimespec(used);
}

bool IsSmall(const policy::SpawnPlan& plan) {
  size_t bytes = 0;
  for (const policy::Mount& mount : plan.mounts) bytes += sizeof(mount) + mount.content.size();
  for (const std::string& argument : plan.argv) bytes += sizeof(std::string) + argument.size();
  return bytes <= kMaxMemoBytes;
}

}  // namespace

absl::StatusOr<std::shared_ptr<const policy::ProtectedPaths>> Planner::ProtectedPaths(
    const policy::Access& access) {
  return Surveyed(access, Watcher::View(watcher_));
}

absl::StatusOr<std::shared_ptr<const policy::ProtectedPaths>> Planner::Surveyed(
    const policy::Access& access, const Watcher::View& fresh) {
  MutexLock all(mutex_);
  Survey& survey = surveys_[{access.worker.uid, access.worker.home}];
  all.Unlock();
  const MutexLock lock(survey.mutex);
  if (survey.paths == nullptr ||
      (survey.epoch != fresh.epoch() && MonotonicNow() > survey.expiry)) {
    const Watcher::View view = fresh.Another();
    const absl::Duration before = ThreadTime();
    auto paths = std::make_shared<policy::ProtectedPaths>(
        policy_, config_, access.worker.home, Impersonation(access, config_, view).views());
    RETURN_IF_ERROR(view.CheckSawAll());
    survey.paths = std::move(paths);
    survey.expiry = MonotonicNow() + (ThreadTime() - before) * kSurveyReuse;
    survey.epoch = view.complete() ? std::optional(view.epoch()) : std::nullopt;
  }
  return survey.paths;
}

std::shared_ptr<const RememberedPlan> Planner::Recall(const policy::Access& access,
                                                      const Memo& like, uint64_t epoch) {
  const MutexLock lock(mutex_);
  memos_.remove_if([epoch](const Memo& memo) { return memo.remembered->epoch < epoch; });
  for (auto memo = memos_.begin(); memo != memos_.end(); ++memo) {
    if (memo->protected_paths == like.protected_paths && memo->request == like.request &&
        memo->remembered->plan->access == access) {
      memos_.splice(memos_.begin(), memos_, memo);
      return memo->remembered;
    }
  }
  return nullptr;
}

absl::StatusOr<Planner::Decision> Planner::Plan(const policy::Access& access,
                                                const policy::Request& request) {
  const Watcher::View view(watcher_, /*one_user=*/!config_.system);
  Memo memo = {policy::WithoutCommand(request)};
  ASSIGN_OR_RETURN(memo.protected_paths, Surveyed(access, view));
  memo.remembered = Recall(access, memo, view.epoch());
  const Impersonation rights(access, config_, view);
  absl::StatusOr<policy::SpawnPlan> made =
      memo.remembered != nullptr
          ? policy::PlanAgain(*memo.remembered->plan, request, config_)
          : policy::MakePlan(access, request, config_, *memo.protected_paths, rights.views());
  if (made.ok() && memo.remembered == nullptr) {
    const policy::PathChecker checker(access, config_, *memo.protected_paths, rights.views(), "");
    RETURN_IF_ERROR(AddUserSettings(config_, checker, backend_, *made));
  }
  RETURN_IF_ERROR(view.CheckSawAll());
  RETURN_IF_ERROR(made.status());
  const auto plan = std::make_shared<const policy::SpawnPlan>(*std::move(made));
  // Other backends' plans look at more than a Host shows.
  if (memo.remembered == nullptr && view.complete() && IsSmall(*plan) &&
      policy::BackendOf(access.profile).uses_launcher) {
    memo.remembered.reset(new RememberedPlan{plan, watcher_, view.epoch()});
    const MutexLock lock(mutex_);
    memos_.push_front(memo);
    if (memos_.size() > kMaxMemos) memos_.pop_back();
  }
  return Decision{plan, std::move(memo.protected_paths), memo.remembered};
}

}  // namespace spawnd::broker
