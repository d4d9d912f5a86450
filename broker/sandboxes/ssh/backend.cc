#include "broker/sandboxes/backend.h"

#include <sys/socket.h>

#include <map>

#include "absl/algorithm/container.h"
#include "base/ipc/socket.h"
#include "base/paths.h"
#include "broker/sandboxes/ssh/job.h"

namespace spawnd::broker {
namespace ssh {
namespace {

// The connections of one caller's profile, or of one named sandbox.
class SshRuntime final : public Runtime {
 public:
  SshRuntime(policy::SpawnPlan plan, std::string login_agent, std::mutex& login_turn)
      : plan_(std::move(plan)), login_agent_(std::move(login_agent)), login_turn_(login_turn) {}

  ~SshRuntime() override { Stop(); }

  absl::Status Start(const std::string& parent, const std::string& id, const WaitContext& wait) {
    RETURN_IF_ERROR(Check(stopped_.fd(), "cannot get a descriptor"));
    ASSIGN_OR_RETURN(directory_, Directory::Create(parent, id));
    if (plan_.access.profile.ssh_agent.mode != policy::SshAgent::Mode::kOff) {
      ASSIGN_OR_RETURN(agent_listener_, ListenUnix(directory_->PathOf(kAgentName)));
    }
    // Logs in now, so that a failure is a refusal.
    ASSIGN_OR_RETURN(const Place place, FindPlace(kMaxLogins, wait));
    return Check(shutdown(place.socket->get(), SHUT_RDWR), "cannot free a session");
  }

  UniqueFd TakeListener(const std::string& path) override {
    return path == kAgentSocket ? std::move(agent_listener_) : UniqueFd();
  }

  absl::StatusOr<std::unique_ptr<sandbox::Job>> NewJob(const policy::SpawnPlan& plan,
                                                       const WaitContext& wait) override {
    auto job =
        std::make_unique<SshJob>(plan_, std::bind_front(&SshRuntime::FindPlace, this, kMaxLogins));
    job->set_wait(wait);
    // A terminal's size comes only with Run().
    if (plan.base_env.contains("TERM")) return job;
    if (std::unique_ptr<SshJob> spare = TakeSpare(); spare && spare->Ready()) {
      spare->set_wait(wait);
      return spare;
    }
    const absl::Status connected = job->Connect({}, wait.Within(kStartLimit));
    if (!connected.ok()) return SessionFailure(plan_, connected);
    return job;
  }

  // Starts the next command's remote shell and helper, if that takes no new login.
  void Prepare() override {
    if (const MutexLock lock(mutex_); spare_ != nullptr || std::exchange(preparing_, true)) return;
    auto job = std::make_unique<SshJob>(plan_, std::bind_front(&SshRuntime::FindPlace, this, 0));
    const bool connected = job->Connect({}, WaitContext{{&stopped_}}.Within(kSpareLimit)).ok();
    const MutexLock lock(mutex_);
    if (connected) spare_ = std::move(job);
    preparing_ = false;
  }

  bool HasProcesses() override {
    MutexLock lock(mutex_);
    const std::vector<std::shared_ptr<SshConnection>> connections = connections_;
    lock.Unlock();
    return absl::c_any_of(connections, [this](const auto& each) { return each->IsInUse(plan_); });
  }

  absl::Status Cover(const std::vector<policy::Mount>&) override {
    return absl::UnimplementedError("spawnd mounts nothing on another machine");
  }

  int ended_fd() const override { return stopped_.fd(); }

  void Terminate() override {
    const MutexLock lock(mutex_);
    for (const auto& connection : connections_) connection->Order("terminate").IgnoreError();
  }

  void Stop() override {
    const MutexLock lock(mutex_);
    stopped_.Raise();
    for (const auto& connection : connections_) connection->Close();
  }

 private:
  std::unique_ptr<SshJob> TakeSpare() {
    const MutexLock lock(mutex_);
    return std::move(spare_);
  }

  // Its socket is null if every connection is full.
  Place FreePlace() {
    std::vector<std::shared_ptr<SshConnection>>
        lost;  // Destroyed after the lock, as that may wait.
    const MutexLock lock(mutex_);
    std::erase_if(connections_, [&lost](const auto& connection) {
      return !connection->Alive() && lost.emplace_back(connection) != nullptr;
    });
    for (const auto& connection : connections_) {
      if (auto socket = connection->Reserve()) return {connection, std::move(socket)};
    }
    return {};
  }

  // It may log in more than once, because other commands can fill a new connection first.
  absl::StatusOr<Place> FindPlace(int logins, const WaitContext& wait) {
    for (;;) {
      const std::unique_lock turn(login_turn_, std::try_to_lock);
      if (Place place = FreePlace(); place.socket != nullptr) return place;
      if (logins == 0) return absl::UnavailableError("no connection has room for a session");
      if (!turn) {
        RETURN_IF_ERROR(wait.With(stopped_).Poll({}, absl::Milliseconds(5)));
        continue;
      }
      --logins;
      const auto connection = std::make_shared<SshConnection>();
      RETURN_IF_ERROR(connection->Open(plan_, *directory_, login_agent_, wait.With(stopped_)));
      const MutexLock lock(mutex_);
      if (stopped_.raised()) connection->Close();
      connections_.push_back(connection);
    }
  }

  static constexpr int kMaxLogins = 16;
  static constexpr absl::Duration kSpareLimit = absl::Seconds(5);

  const policy::SpawnPlan plan_;
  const std::string login_agent_;
  std::mutex& login_turn_;
  std::unique_ptr<Directory> directory_;
  UniqueFd agent_listener_;
  Event stopped_;
  Mutex mutex_;  // Taken before a connection's.
  std::vector<std::shared_ptr<SshConnection>> connections_ ABSL_GUARDED_BY(mutex_);
  std::unique_ptr<SshJob> spare_ ABSL_GUARDED_BY(mutex_);
  bool preparing_ ABSL_GUARDED_BY(mutex_) = false;
};

class SshBackend final : public Backend {
 public:
  explicit SshBackend(const policy::BrokerConfig& config)
      : config_(config), parent_(JoinPath(config.state_dir, "ssh")) {
    Directory::Sweep(parent_);
  }

  absl::StatusOr<std::unique_ptr<Runtime>> Open(const std::string& id,
                                                const policy::SpawnPlan& plan,
                                                const WaitContext& wait) override {
    const auto& backend = plan.access.profile.backend;
    const bool own_agent =
        backend.identity.empty() && !config_.system && policy::IsOwner(plan.access.caller, config_);
    MutexLock lock(mutex_);
    std::mutex& turn = login_turns_[{backend.host, backend.port}];
    lock.Unlock();
    auto runtime = std::make_unique<SshRuntime>(plan, own_agent ? config_.agent_socket : "", turn);
    const absl::Status started = runtime->Start(parent_, id, wait.Within(kStartLimit));
    if (!started.ok()) return SessionFailure(plan, started);
    return runtime;
  }

  bool reuses_runtimes() const override { return true; }

 private:
  const policy::BrokerConfig& config_;
  const std::string parent_;
  Mutex mutex_;
  // One login at a time to each server, because sshd drops them when too many are under way. A turn
  // guards no data, and is only ever tried.
  std::map<std::pair<std::string, int>, std::mutex> login_turns_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace
}  // namespace ssh

std::unique_ptr<Backend> MakeSshBackend(const policy::BrokerConfig& config) {
  return std::make_unique<ssh::SshBackend>(config);
}

}  // namespace spawnd::broker
