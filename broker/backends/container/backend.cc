#include "broker/backends/backend.h"

#include <atomic>
#include <list>
#include <mutex>

#include "base/frame.h"
#include "base/paths.h"
#include "broker/backends/container/arguments.h"
#include "broker/backends/container/container.h"
#include "broker/backends/container/mounts.h"
#include "broker/backends/resident.h"
#include "broker/log.h"
#include "broker/thread.h"
#include "sandbox/control.h"

namespace spawnd::broker {
namespace {

// An engine takes longer to remove a container than most commands take to run, so no caller waits
// for that. Destroying this does.
class Remover {
 public:
  ~Remover() {
    for (Removal& removal : removals_) removal.thread.join();
  }

  void Remove(const std::shared_ptr<Container>& container) {
    const std::lock_guard lock(mutex_);
    removals_.remove_if([](Removal& removal) {
      if (!removal.done) return false;
      removal.thread.join();
      return true;
    });
    Removal& removal = removals_.emplace_back();
    absl::StatusOr<std::thread> thread = StartThread([container, &removal] {
      Report(*container, container->Remove());
      removal.done = true;
    });
    Report(*container, thread.status());
    if (thread.ok()) {
      removal.thread = *std::move(thread);
    } else {
      removals_.pop_back();
    }
  }

 private:
  struct Removal {
    std::thread thread;
    std::atomic<bool> done = false;
  };

  static void Report(const Container& container, const absl::Status& status) {
    if (status.ok()) return;
    Log(Level::kWarning, "the container of ", container.directory(),
        " is left for the next start to remove: ", status.message());
  }

  std::mutex mutex_;
  std::list<Removal> removals_;
};

class ContainerSite : public ResidentSite {
 public:
  ContainerSite(UniqueFd control, bool named, std::shared_ptr<Container> container,
                std::shared_ptr<Remover> remover)
      : ResidentSite(std::move(control), named),
        container_(std::move(container)),
        remover_(std::move(remover)) {}

  ~ContainerSite() override {
    ContainerSite::Stop();
    container_->AwaitProcesses();
    remover_->Remove(container_);
  }

  void Stop() override {
    ResidentSite::Stop();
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
  // init is not the worker's to count.
  if (wanted.processes) limits.set_processes(*wanted.processes + 1);
  return limits;
}

class ContainerBackend : public Backend {
 public:
  explicit ContainerBackend(const policy::BrokerFacts& facts)
      : directory_(JoinPath(facts.state_dir, "containers")) {
    for (const std::string& id : policy::LocalHost().List(directory_).value_or(policy::Strings())) {
      if (auto left = Container::Adopt(JoinPath(directory_, id))) remover_->Remove(std::move(left));
    }
  }

  absl::StatusOr<std::unique_ptr<Site>> Open(const std::string& id, const policy::SpawnPlan& plan,
                                             Interruptions interruptions) override {
    ASSIGN_OR_RETURN(sandbox::SandboxSpec spec, WorkerSettings(plan, /*resident=*/true));
    const sandbox::ContainerLimits limits = LimitsOf(plan.access.profile.limits);
    auto created = Container::Create(JoinPath(directory_, id), plan.target);
    RETURN_IF_ERROR(sandbox::AsRefusal(created.status()));
    const std::shared_ptr<Container> container = *std::move(created);

    const auto start = [&]() -> absl::StatusOr<UniqueFd> {
      RETURN_IF_ERROR(AddContainerSteps(plan, container->directory(), spec));
      return container->Start(RunArguments(plan, spec, limits, *container),
                              plan.access.profile.backend.image, interruptions);
    };
    absl::StatusOr<UniqueFd> control = start();
    if (!control.ok()) {
      remover_->Remove(container);
      const absl::Status& failure = control.status();
      return absl::IsCancelled(failure) ? failure : sandbox::AsRefusal(failure);
    }
    const absl::Status sent = SendMessage(control->get(), limits);
    auto site = std::make_unique<ContainerSite>(*std::move(control), !plan.sandbox.empty(),
                                                container, remover_);
    RETURN_IF_ERROR(sandbox::AsRefusal(sent));
    RETURN_IF_ERROR(site->Build(spec));
    return site;
  }

 private:
  const std::string directory_;
  const std::shared_ptr<Remover> remover_ = std::make_shared<Remover>();
};

}  // namespace

std::unique_ptr<Backend> MakeContainerBackend(const policy::BrokerFacts& facts) {
  return std::make_unique<ContainerBackend>(facts);
}

}  // namespace spawnd::broker
