#pragma once

#include <functional>
#include <thread>

#include "broker/sandboxes/ssh/connection.h"
#include "sandbox/host/job.h"

namespace spawnd::broker::ssh {

// Room for one session.
struct Place {
  std::shared_ptr<SshConnection> connection;
  std::shared_ptr<const UniqueFd> socket;
};
using FindPlace = std::function<absl::StatusOr<Place>(const WaitContext&)>;

// How long a login, or the start of a command, may take.
inline constexpr absl::Duration kStartLimit = absl::Seconds(60);

// The refusal for a step that failed after the login.
absl::Status SessionFailure(const policy::SpawnPlan& plan, const absl::Status& cause);

// One remote command, and the spawnd-ssh that reads its session.
class SshJob final : public sandbox::Job {
 public:
  // `plan` is the runtime's, and outlives the job.
  SshJob(const policy::SpawnPlan& plan, FindPlace find_place)
      : plan_(plan), find_place_(std::move(find_place)) {}
  ~SshJob() override;

  // Starts the remote shell, which learns nothing of the request until Run(). Run() calls this if
  // nobody has.
  absl::Status Connect(const sandbox::WorkerSpec& spec, const WaitContext& wait);
  // After Connect(): whether that shell is still waiting.
  bool Ready() const;

  // What ends the waits of Confirm() and Run().
  void set_wait(const WaitContext& wait) { wait_ = wait; }

  absl::Status Confirm(const sandbox::WorkerSpec& spec) override;
  absl::StatusOr<sandbox::Worker> Run(const sandbox::WorkerSpec& spec,
                                      const Secret& environment) override;
  absl::Status Signal(const sandbox::SignalRequest& request) override;
  void Kill() override { killed_.Raise(); }
  int exit_fd() const override { return ended_.fd(); }
  absl::StatusOr<sandbox::WorkerExit> Wait() override;

 private:
  absl::Status OpenSession(const sandbox::WorkerSpec& spec, const WaitContext& wait);
  absl::Status Start(const sandbox::WorkerSpec& spec, const Secret& environment);
  absl::StatusOr<sandbox::WorkerExit> Watch();
  absl::Status SignalTree(absl::string_view signal);

  const policy::SpawnPlan& plan_;
  const FindPlace find_place_;
  // Random, because the processes of any earlier command on that machine may still have theirs.
  const uint64_t mark_ = std::stoull("1" + RandomHex(7), nullptr, 16);
  WaitContext wait_;
  Place place_;
  SshHelper helper_;
  sandbox::Worker ends_;
  pid_t group_ = 0;  // These two are the remote's ids.
  pid_t pid_ = 0;
  std::atomic<bool> started_ = false;
  std::atomic<bool> reaped_ = false;
  Event killed_;
  Event ended_;
  absl::StatusOr<sandbox::WorkerExit> exit_ =
      absl::FailedPreconditionError("the worker did not start");
  std::thread watcher_;
};

}  // namespace spawnd::broker::ssh
