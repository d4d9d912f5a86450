#include <poll.h>
#include <sys/socket.h>

#include <csignal>

#include "base/daemon/programs.h"
#include "base/ipc/frame.h"
#include "base/ipc/process.h"
#include "base/ipc/socket.h"
#include "base/refusal.h"
#include "base/status.h"
#include "sandbox/host/sandbox.h"
#include "sandbox/init/messages/control.h"

namespace spawnd::sandbox {
namespace {

// It answers within milliseconds, unless something has stopped it.
constexpr int kLauncherSeconds = 10;

LaunchRequest RequestFor(const SandboxSpec& spec) {
  LaunchRequest request;
  *request.mutable_identity() = spec.identity();
  for (const Step& step : spec.steps()) {
    if (NeedsPublicView(spec.identity(), step)) request.add_public_sources(step.bind().source());
  }
  return request;
}

}  // namespace

// One run of the program.
struct Launcher::Instance {
  Process process;
  UniqueFd socket;
  Mutex sending;  // Keeps each request whole.

  // Running sandboxes do not need it, and the next request starts another.
  absl::Status GiveUp() const {
    kill(process.pid(), SIGKILL);
    return absl::DeadlineExceededError(
        "spawnd-launcher does not answer. Something had stopped it, so it was ended. Try again.");
  }

  // Returns an init that is waiting for its spec, or null if the launcher has ended.
  absl::StatusOr<std::unique_ptr<Init>> Fork(const LaunchRequest& request, const UniqueFd& cgroup,
                                             const WaitContext& wait) {
    ASSIGN_OR_RETURN(auto control, SocketPair());
    std::vector<int> attached = {control.second.get()};
    if (cgroup.valid()) attached.push_back(cgroup.get());
    absl::Status sent;
    {
      const MutexLock lock(sending);
      sent = SendMessage(socket.get(), request, attached);
    }
    control.second.Reset();
    // After its greeting, the launcher's socket is readable only when it has ended.
    if (!sent.ok() && !IsReady({socket.get(), POLLIN}))
      return IsReady({socket.get(), POLLOUT}) ? sent : GiveUp();

    // If the launcher dies just after forking, init keeps the control socket open and says nothing.
    pollfd events[] = {{control.first.get(), POLLIN}, {socket.get(), POLLIN}};
    RETURN_IF_ERROR(wait.Poll(events, absl::Seconds(kLauncherSeconds)));
    if (events[0].revents == 0 && events[1].revents == 0) return GiveUp();
    std::vector<UniqueFd> fds;
    if (events[0].revents == 0) return nullptr;
    const absl::StatusOr<Report> answer = ReceiveReport(control.first.get(), &fds);
    if (IsClosed(answer.status())) return nullptr;
    RETURN_IF_ERROR(answer.status());
    if (fds.size() != 1) return absl::InternalError("the launcher sent no pidfd");
    return std::unique_ptr<Init>(
        new Init{nullptr, std::move(control.first), std::move(fds[0]), answer->copies()});
  }
};

absl::StatusOr<std::unique_ptr<Launcher>> Launcher::Start(std::string program) {
  std::unique_ptr<Launcher> launcher(new Launcher(std::move(program)));
  RETURN_IF_ERROR(AsRefusal(launcher->Running(nullptr).status()));
  return launcher;
}

void Launcher::Resume() {
  const MutexLock lock(mutex_);
  // Each init stays in the launcher's process group.
  if (instance_ != nullptr) kill(-instance_->process.pid(), SIGCONT);
}

Launcher::~Launcher() {
  Resume();
  if (instance_ == nullptr) return;
  instance_->socket.Reset();
  instance_->process.Wait();
}

absl::StatusOr<std::shared_ptr<Launcher::Instance>> Launcher::Running(const Instance* ended) {
  const MutexLock lock(mutex_);
  if (instance_ != nullptr && instance_.get() != ended) return instance_;
  instance_ = nullptr;
  auto instance = std::make_shared<Instance>();
  ASSIGN_OR_RETURN(auto ends, SocketPair());
  instance->socket = std::move(ends.first);
  RETURN_IF_ERROR(LimitWaiting(instance->socket.get(), kLauncherSeconds));
  std::vector<int> fds(kLauncherSocket, -1);
  fds.push_back(ends.second.get());
  ASSIGN_OR_RETURN(instance->process, StartProgram({.argv = {program_}, .fds = fds}));
  ends.second.Reset();
  const absl::Status greeting = ReceiveReport(instance->socket.get()).status();
  if (IsClosed(greeting)) {
    return absl::UnavailableError(absl::StrCat(program_, " ended at once. Reinstall spawnd."));
  }
  RETURN_IF_ERROR(greeting);
  instance_ = instance;
  return instance;
}

absl::StatusOr<std::unique_ptr<Init>> Launcher::Fork(const SandboxSpec& spec, const Cgroup* cgroup,
                                                     const WaitContext& wait) {
  ASSIGN_OR_RETURN(const UniqueFd inside, cgroup != nullptr ? cgroup->OpenInside() : UniqueFd());
  const LaunchRequest request = RequestFor(spec);
  std::shared_ptr<Instance> instance;
  for (int attempt = 0; attempt < 2; ++attempt) {
    ASSIGN_OR_RETURN(instance, Running(instance.get()));
    ASSIGN_OR_RETURN(std::unique_ptr<Init> init, instance->Fork(request, inside, wait));
    if (init != nullptr) return init;
  }
  return absl::UnavailableError(
      "spawnd-launcher ended twice in a row. Look in the kernel's log for what killed it.");
}

absl::Status LiveMounts::Cover(const SandboxSpec& covers) {
  LaunchRequest request;
  request.set_mounter(true);
  *request.mutable_identity() = identity_;
  const MutexLock turn(turn_);
  ASSIGN_OR_RETURN(auto instance, launcher_.Running(nullptr));
  if (IsReady({instance->socket.get(), POLLIN})) {
    ASSIGN_OR_RETURN(instance, launcher_.Running(instance.get()));
  }
  ASSIGN_OR_RETURN(auto ends, SocketPair());
  RETURN_IF_ERROR(LimitWaiting(ends.first.get(), kMounterSeconds));
  MutexLock sending(instance->sending);
  RETURN_IF_ERROR(SendMessage(instance->socket.get(), request, {ends.second.get(), mounts_.get()}));
  sending.Unlock();
  ends.second.Reset();
  // If this fails, the mounter's report says why.
  SendMessage(ends.first.get(), covers).IgnoreError();
  absl::Status answer = ReceiveReport(ends.first.get()).status();
  if (answer.ok() || !ReasonOf(answer).empty()) return answer;
  return Refuse(reason::kSandboxFailed, "cannot mount in the running sandbox: ", answer.message(),
                ". Check that its file systems answer.");
}

absl::StatusOr<std::unique_ptr<Init>> Launcher::StartInit(const SandboxSpec& spec,
                                                          std::unique_ptr<Cgroup> cgroup,
                                                          const WaitContext& wait) {
  absl::StatusOr<std::unique_ptr<Init>> init = Fork(spec, cgroup.get(), wait);
  RETURN_IF_ERROR(AsRefusal(init.status()));
  (*init)->cgroup = std::move(cgroup);
  return init;
}

absl::StatusOr<std::unique_ptr<Sandbox>> Launcher::Launch(const SandboxSpec& spec,
                                                          std::unique_ptr<Cgroup> cgroup,
                                                          const WaitContext& wait) {
  ASSIGN_OR_RETURN(std::unique_ptr<Init> init, StartInit(spec, std::move(cgroup), wait));
  std::unique_ptr<Sandbox> sandbox(new Sandbox(std::move(init), *this));
  RETURN_IF_ERROR(AsRefusal(sandbox->Build(spec, wait)));
  return sandbox;
}

}  // namespace spawnd::sandbox
