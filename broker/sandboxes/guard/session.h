#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "broker/sandboxes/guard/helper.h"
#include "spawnd/v1/broker.pb.h"

namespace spawnd::broker {

// spawnd-git's watch over one command, from before it starts until after it has ended. One thread
// uses it at a time. Its errors are GUARD_FAILED refusals.
class GuardSession {
 public:
  // `logged` says that another session has put the notice in the audit log.
  using Notify = std::function<void(v1::Notice notice, bool logged)>;
  using Cover = std::function<absl::Status(const SharedCovers&)>;

  // Asks, and does not wait. The helper is started if need be.
  GuardSession(std::shared_ptr<GuardHelper> helper, git::Begin begin);
  ~GuardSession();

  // Waits until the helper has looked at the workspace. No worker may start before that.
  absl::Status AwaitAnswer(const WaitContext& wait);
  const SharedCovers& covers() const { return covers_; }
  const git::Settings& settings() const { return helper_->settings(); }

  // After covers() have been mounted, and before the worker starts. A cover is skipped if its path
  // is absent, so this mounts them again until no path has moved meanwhile.
  absl::Status Confirm(const Cover& cover, const WaitContext& wait);

  // When fd() is readable. If it fails, the workers must be ended.
  int fd() const { return socket_.get(); }
  absl::Status Work(const Cover& cover);

  // Waits for the check after the command. If its processes may still run, it `lingers`: go on
  // calling Work(), and call this again when they have ended.
  absl::Status End(bool lingers);

  // Passes on the notices that have come.
  void Deliver(const Notify& notify);

 private:
  absl::Status Ask();
  absl::Status Receive();
  absl::Status ReceiveBy(const WaitContext& wait);
  absl::Status Exchange(const git::Progress& progress, const WaitContext& wait);
  absl::Status Failure(const absl::Status& why) const;

  const std::shared_ptr<GuardHelper> helper_;
  git::Begin begin_;
  SharedCovers covers_;
  UniqueFd socket_;
  absl::Status asked_;
  git::Update last_;
  std::vector<git::Notice> notices_;
  size_t notice_count_ = 0;
  bool open_ = false;  // Workers may have run since the last check.
};

}  // namespace spawnd::broker
