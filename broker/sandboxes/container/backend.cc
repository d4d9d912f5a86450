#include "broker/sandboxes/backend.h"

#include <future>
#include <list>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "base/daemon/log.h"
#include "base/daemon/mutex.h"
#include "base/ipc/frame.h"
#include "base/paths.h"
#include "base/refusal.h"
#include "base/text.h"
#include "broker/sandboxes/container/arguments.h"
#include "broker/sandboxes/container/container.h"
#include "broker/sandboxes/container/mounts.h"
#include "broker/sandboxes/local/backend.h"
#include "broker/sandboxes/persistent.h"
#include "policy/model/routes.h"
#include "sandbox/init/messages/control.h"

namespace spawnd::broker {
namespace {

// An engine takes longer to remove a container than most commands take to run, so no caller waits
// for that. Destroying this does.
class Remover {
 public:
  void Remove(const std::shared_ptr<Container>& container) {
    const MutexLock lock(mutex_);
    removals_.remove_if([](const std::future<void>& removal) {
      return removal.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    });
    try {
      removals_.push_back(std::async(std::launch::async, [owned = container]() mutable {
        const std::shared_ptr<Container> removed = std::move(owned);
        Report(*removed, removed->Remove());
      }));
    } catch (const std::system_error& error) {
      Report(*container, absl::UnavailableError(error.what()));
    }
  }

 private:
  static void Report(const Container& container, const absl::Status& status) {
    if (status.ok()) return;
    Log(Level::kWarning, "the container of ", container.directory(),
        " is left for the next start to remove: ", status.message());
  }

  Mutex mutex_;
  std::list<std::future<void>> removals_ ABSL_GUARDED_BY(mutex_);
};

class ContainerRuntime : public PersistentRuntime {
 public:
  ContainerRuntime(sandbox::Launcher& launcher, UniqueFd control, bool named,
                   std::shared_ptr<Container> container, std::shared_ptr<Remover> remover)
      : PersistentRuntime(launcher, std::move(control), named),
        container_(std::move(container)),
        remover_(std::move(remover)) {}

  ~ContainerRuntime() override {
    ContainerRuntime::Stop();
    container_->AwaitProcesses();
    remover_->Remove(container_);
  }

  void Stop() override {
    PersistentRuntime::Stop();
    container_->Kill();
  }

 private:
  const std::shared_ptr<Container> container_;
  const std::shared_ptr<Remover> remover_;
};

sandbox::ContainerLimits LimitsOf(const policy::Limits& wanted) {
  sandbox::ContainerLimits limits;
  limits.set_memory_bytes(wanted.memory_bytes.value_or(0));
  limits.set_cpus(wanted.cpus.value_or(0));
  // One more, for init.
  if (wanted.processes) limits.set_processes(*wanted.processes + 1);
  return limits;
}

// A program named docker may be podman, or a script that runs it. Only Docker has the capital.
absl::StatusOr<bool> IsPodman(const policy::TargetPlan& engine, const WaitContext& wait) {
  if (Basename(engine.program) == "podman") return true;
  const auto call = EngineCall::Start(engine, {"--version"});
  RETURN_IF_ERROR(sandbox::AsRefusal(call.status()));
  pollfd ended[] = {{(*call)->ended_fd(), POLLIN}};
  RETURN_IF_ERROR(wait.Poll(ended, absl::Minutes(2)));
  const absl::Status ran = (*call)->Wait(absl::ZeroDuration());
  if (ran.ok()) return !absl::StrContains((*call)->Output(), "Docker version");
  return Refuse(reason::kBackendUnavailable, "`", Printable(engine.program),
                " --version` failed: ", ran.message(),
                ". Check that it works for the broker's user.");
}

class ContainerBackend : public Backend {
 public:
  ContainerBackend(const policy::BrokerConfig& config, std::shared_ptr<LocalBackend> local)
      : directory_(JoinPath(config.state_dir, "containers")), local_(std::move(local)) {
    for (const std::string& id : policy::LocalHost().List(directory_).value_or(policy::Strings())) {
      if (auto left = Container::Adopt(JoinPath(directory_, id))) remover_->Remove(std::move(left));
    }
  }

  absl::StatusOr<std::unique_ptr<Runtime>> Open(const std::string& id,
                                                const policy::SpawnPlan& plan,
                                                const WaitContext& wait) override {
    // An engine would make a covered path that has just gone, among the user's files and as another
    // user. So the covers come afterwards, if the container can be joined.
    policy::SpawnPlan bare = plan;
    const auto first = absl::c_stable_partition(bare.mounts, [](const policy::Mount& mount) {
      return mount.kind < policy::Mount::Kind::kPin;
    });
    const std::vector<policy::Mount> covers(first, bare.mounts.end());
    bare.mounts.erase(first, bare.mounts.end());
    ASSIGN_OR_RETURN(const bool podman, IsPodman(plan.target, wait));
    if (covers.empty() || (geteuid() != 0 && !podman)) return Start(id, plan, podman, wait);
    ASSIGN_OR_RETURN(std::unique_ptr<Runtime> runtime, Start(id, bare, podman, wait));
    const absl::Status placed = runtime->Cover(covers);
    if (absl::IsUnimplemented(placed)) return Start(id + "0", plan, podman, wait);
    RETURN_IF_ERROR(sandbox::AsRefusal(placed));
    return runtime;
  }

 private:
  absl::StatusOr<std::unique_ptr<Runtime>> Start(const std::string& id,
                                                 const policy::SpawnPlan& plan, bool podman,
                                                 const WaitContext& wait) {
    ASSIGN_OR_RETURN(sandbox::SandboxSpec spec, WorkerSettings(plan, /*persistent=*/true));
    const sandbox::ContainerLimits limits = LimitsOf(plan.access.profile.limits);
    auto created = Container::Create(JoinPath(directory_, id), plan.target);
    RETURN_IF_ERROR(sandbox::AsRefusal(created.status()));
    const std::shared_ptr<Container> container = *std::move(created);

    const auto start = [&]() -> absl::StatusOr<UniqueFd> {
      RETURN_IF_ERROR(AddContainerSteps(plan, container->directory(), spec));
      return container->Start(RunArguments(plan, spec, limits, *container, podman),
                              plan.access.profile.backend.image, wait);
    };
    absl::StatusOr<UniqueFd> control = start();
    if (!control.ok()) {
      remover_->Remove(container);
      const absl::Status& failure = control.status();
      return absl::IsCancelled(failure) ? failure : sandbox::AsRefusal(failure);
    }
    const absl::Status sent = SendMessage(control->get(), limits);
    auto runtime = std::make_unique<ContainerRuntime>(local_->launcher(), *std::move(control),
                                                      !plan.sandbox.empty(), container, remover_);
    RETURN_IF_ERROR(sandbox::AsRefusal(sent));
    RETURN_IF_ERROR(runtime->Build(spec, wait));
    if (policy::HasSecretFiles(plan.access.profile)) {
      const absl::Status sealed =
          runtime->Cover({{.kind = policy::Mount::Kind::kReadOnly, .target = kSecretFiles}});
      if (absl::IsUnimplemented(sealed)) {
        return Refuse(reason::kCannotEnforce, "the broker cannot mount in this engine's ",
                      "containers, so an as_file secret would be writable. Use podman, or drop ",
                      "as_file.");
      }
      RETURN_IF_ERROR(sealed);
    }
    return runtime;
  }

  const std::string directory_;
  const std::shared_ptr<LocalBackend> local_;  // Its launcher mounts in containers too.
  const std::shared_ptr<Remover> remover_ = std::make_shared<Remover>();
};

}  // namespace

std::unique_ptr<Backend> MakeContainerBackend(const policy::BrokerConfig& config,
                                              std::shared_ptr<LocalBackend> local) {
  return std::make_unique<ContainerBackend>(config, std::move(local));
}

}  // namespace spawnd::broker
