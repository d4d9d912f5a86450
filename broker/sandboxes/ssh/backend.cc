#include "broker/sandboxes/backend.h"

#include <map>
#include <mutex>

#include "base/ipc/socket.h"
#include "base/paths.h"
#include "base/refusal.h"
#include "broker/sandboxes/ssh/job.h"

namespace spawnd::broker {
namespace ssh {
namespace {

Patience PatienceFor(const WaitContext& wait) {
  return {MonotonicNow() + kStartLimit, wait.events};
}

// The connections of one caller's profile, or of one named sandbox.
class SshRuntime final : public Runtime {
 public:
  SshRuntime(policy::SpawnPlan plan, std::string login_agent, std::mutex& logins)
      : plan_(std::move(plan)), login_agent_(std::move(login_agent)), logins_(logins) {}

  ~SshRuntime() override { Stop(); }

  absl::Status Start(const std::string& parent, const std::string& id, const Patience& patience) {
    RETURN_IF_ERROR(Check(stopped_.fd(), "cannot get a descriptor"));
    ASSIGN_OR_RETURN(directory_, Directory::Create(parent, id));
    if (plan_.access.profile.ssh_agent.mode != policy::SshAgent::Mode::kOff) {
      ASSIGN_OR_RETURN(agent_listener_, ListenUnix(directory_->PathOf(kAgentName)));
    }
    ASSIGN_OR_RETURN(const auto turn, AwaitTurn(patience));
    return Connect(patience).status();
  }

  UniqueFd TakeListener(const std::string& path) override {
    return path == kAgentSocket ? std::move(agent_listener_) : UniqueFd();
  }

  absl::StatusOr<std::unique_ptr<sandbox::Job>> NewJob(const policy::SpawnPlan& plan,
                                                       const WaitContext& wait) override {
    const bool terminal = plan.base_env.contains("TERM");
    if (std::unique_ptr<Job> job = terminal ? nullptr : TakeSpare(); job && job->Ready()) {
      return job;
    }
    return ssh::NewJob(plan_, terminal, std::bind_front(&SshRuntime::FindPlace, this),
                       PatienceFor(wait));
  }

  // Starts the next command's remote shell, which knows nothing yet. It is not worth a login.
  void Prepare() override {
    if (const std::lock_guard lock(mutex_); spare_ != nullptr || std::exchange(preparing_, true)) {
      return;
    }
    const auto free_place = [this](const Patience&) -> absl::StatusOr<Place> {
      if (Place place = FreePlace(); place.socket != nullptr) return place;
      return absl::UnavailableError("every connection is full");
    };
    absl::StatusOr<std::unique_ptr<Job>> job = ssh::NewJob(
        plan_, /*terminal=*/false, free_place, {MonotonicNow() + kSpareLimit, {&stopped_}});
    const std::lock_guard lock(mutex_);
    if (job.ok()) spare_ = *std::move(job);
    preparing_ = false;
  }

  int ended_fd() const override { return stopped_.fd(); }

  void Stop() override {
    const std::lock_guard lock(mutex_);
    stopped_.Raise();
    for (const auto& connection : connections_) connection->Close();
  }

 private:
  std::unique_ptr<Job> TakeSpare() {
    const std::lock_guard lock(mutex_);
    return std::move(spare_);
  }

  // sshd drops logins when too many are under way.
  absl::StatusOr<std::unique_lock<std::mutex>> AwaitTurn(const Patience& patience) {
    std::unique_lock turn(logins_, std::defer_lock);
    while (!turn.try_lock()) RETURN_IF_ERROR(patience.Pause());
    return turn;
  }

  absl::StatusOr<std::shared_ptr<Connection>> Connect(const Patience& patience) {
    ASSIGN_OR_RETURN(auto connection, Connection::Open(plan_, *directory_, login_agent_, patience));
    const std::lock_guard lock(mutex_);
    if (stopped_.raised()) connection->Close();
    return connections_.emplace_back(std::move(connection));
  }

  // Its socket is null if every connection is full.
  Place FreePlace() {
    std::vector<std::shared_ptr<Connection>> lost;  // Destroyed after the lock, as that may wait.
    const std::lock_guard lock(mutex_);
    std::erase_if(connections_, [&lost](const auto& connection) {
      return !connection->Alive() && lost.emplace_back(connection) != nullptr;
    });
    for (const auto& connection : connections_) {
      if (auto socket = connection->Reserve()) return {connection, std::move(socket)};
    }
    return {};
  }

  absl::StatusOr<Place> FindPlace(Patience patience) {
    patience.interruptions.push_back(&stopped_);
    std::unique_lock turn(logins_, std::defer_lock);
    for (;;) {
      if (Place place = FreePlace(); place.socket != nullptr) return place;
      if (turn.owns_lock()) break;
      if (!turn.try_lock()) RETURN_IF_ERROR(patience.Pause());
    }
    // Others may fill the new connection first.
    for (int attempt = 0; attempt < kMaxLogins; ++attempt) {
      RETURN_IF_ERROR(Connect(patience).status());
      if (Place place = FreePlace(); place.socket != nullptr) return place;
    }
    return absl::UnavailableError("no connection has room for a session");
  }

  static constexpr int kMaxLogins = 16;
  static constexpr absl::Duration kSpareLimit = absl::Seconds(5);

  const policy::SpawnPlan plan_;
  const std::string login_agent_;
  std::mutex& logins_;
  std::unique_ptr<Directory> directory_;
  UniqueFd agent_listener_;
  Event stopped_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<Connection>> connections_;
  std::unique_ptr<Job> spare_;
  bool preparing_ = false;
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
    const policy::Backend& backend = plan.access.profile.backend;
    const bool own_agent =
        backend.identity.empty() && !config_.system && policy::IsOwner(plan.access.caller, config_);
    auto runtime = std::make_unique<SshRuntime>(plan, own_agent ? config_.agent_socket : "",
                                                LoginsTo(backend));
    const absl::Status started = runtime->Start(parent_, id, PatienceFor(wait));
    if (!started.ok()) return SessionFailure(plan, started);
    return runtime;
  }

  bool reuses_runtimes() const override { return true; }

 private:
  std::mutex& LoginsTo(const policy::Backend& backend) {
    const std::lock_guard lock(mutex_);
    return logins_[{backend.host, backend.port}];
  }

  const policy::BrokerConfig& config_;
  const std::string parent_;
  std::mutex mutex_;
  std::map<std::pair<std::string, int>, std::mutex> logins_;
};

}  // namespace
}  // namespace ssh

std::unique_ptr<Backend> MakeSshBackend(const policy::BrokerConfig& config) {
  return std::make_unique<ssh::SshBackend>(config);
}

}  // namespace spawnd::broker
