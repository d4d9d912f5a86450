#include "broker/sandboxes/persistent.h"

#include <sys/resource.h>
#include <sys/socket.h>

#include "base/inside.h"
#include "base/ipc/frame.h"
#include "base/ipc/socket.h"
#include "broker/sandboxes/local/spec.h"
#include "policy/model/routes.h"
#include "sandbox/host/worker_filter.h"
#include "sandbox/init/messages/control.h"

namespace spawnd::broker {
namespace {

rlimit worker_open_files;

uint64_t DefaultTmpBytes() {
  const uint64_t memory = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * getpagesize();
  return std::min(policy::kDefaultTmpBytes, memory / 8);
}

// A sandbox's processes count against the user's own limit too, and must leave the user some.
size_t DefaultProcesses() {
  return std::min(policy::kDefaultProcesses, static_cast<size_t>(sysconf(_SC_CHILD_MAX)) / 2);
}

}  // namespace

absl::Status ShareOpenFiles() {
  rlimit limit;
  RETURN_IF_ERROR(Check(getrlimit(RLIMIT_NOFILE, &limit), "cannot read the limit on open files"));
  // Descriptors in flight count against the uid, up to the sender's limit. With a lower one than
  // the broker's, a worker cannot use up what the broker needs to send its own.
  constexpr rlim_t kPlenty = 8192;
  worker_open_files.rlim_max = limit.rlim_max >= kPlenty ? limit.rlim_max / 2 : limit.rlim_max;
  worker_open_files.rlim_cur = std::min(limit.rlim_cur, worker_open_files.rlim_max);
  limit.rlim_cur = limit.rlim_max;
  return Check(setrlimit(RLIMIT_NOFILE, &limit), "cannot raise the limit on open files");
}

absl::StatusOr<sandbox::SandboxSpec> WorkerSettings(const policy::SpawnPlan& plan,
                                                    bool persistent) {
  const policy::Profile& profile = plan.access.profile;
  const policy::Syscalls& calls = profile.syscalls;
  sandbox::SandboxSpec spec;
  spec.set_host_network(profile.network.mode == policy::Network::Mode::kHost);
  const auto is_ordinary = [](unsigned id) { return id != 0 && id != 65534; };
  const bool one_user = profile.backend.type == policy::Backend::Type::kLocal &&
                        is_ordinary(plan.access.worker.uid) && is_ordinary(plan.access.worker.gid);
  ASSIGN_OR_RETURN(
      *spec.mutable_filter(),
      sandbox::WorkerFilter(calls.allow, calls.deny, plan.forbidden_mode_bits, one_user));
  spec.set_filter_allows_setup(calls.deny.empty() && plan.forbidden_mode_bits == 0);
  if (persistent) {
    ASSIGN_OR_RETURN(*spec.mutable_persistent_filter(), sandbox::WorkerFilter(calls.allow, {}, 0));
  }
  if (profile.ssh_agent.mode != policy::SshAgent::Mode::kOff) spec.add_listen(kAgentSocket);
  if (policy::HasSecretFiles(profile)) spec.add_listen(kSecretFiles);
  if (!profile.may_spawn.empty()) spec.add_listen(kBrokerSocket);
  if (!spec.host_network()) {
    const policy::Network& network = profile.network;
    if (network.mode == policy::Network::Mode::kProxy) {
      spec.add_listen(LoopbackPort(kProxyPort));
      for (const char* name : {kResolverSocket, kRouteSocket, kFilterSocket}) spec.add_listen(name);
    }
    for (const int port : network.local_ports) spec.add_listen(LoopbackPort(port));
    if (persistent && !network.publish.empty()) spec.add_listen(kSocketSource);
  }
  spec.set_tmp_bytes(profile.limits.tmp_bytes.value_or(DefaultTmpBytes()));
  // One more, for init.
  spec.set_processes(profile.limits.processes.value_or(DefaultProcesses()) + 1);
  spec.set_open_files_soft(worker_open_files.rlim_cur);
  spec.set_open_files_hard(worker_open_files.rlim_max);
  return spec;
}

absl::Status PlaceCovers(sandbox::LiveMounts& mounts, const std::vector<policy::Mount>& covers) {
  sandbox::SandboxSpec spec;
  for (const policy::Mount& cover : covers) {
    if (cover.kind < policy::Mount::Kind::kPin) return absl::InternalError("a mount is no cover");
    RETURN_IF_ERROR(ToStep(cover, {}, *spec.add_steps()));
  }
  return mounts.Cover(spec);
}

absl::Status PersistentRuntime::Build(const sandbox::SandboxSpec& spec, const WaitContext& wait) {
  auto fds = sandbox::SendSpec(control_.get(), spec, UniqueFd(), 1, listeners_, wait);
  if (fds.ok()) mounts_.Set(spec.identity(), std::move(fds->front()));
  return sandbox::AsRefusal(fds.status());
}

absl::Status PersistentRuntime::Cover(const std::vector<policy::Mount>& covers) {
  const absl::Status placed = PlaceCovers(mounts_, covers);
  return IsReady({ended_fd(), POLLIN}) ? absl::OkStatus() : placed;
}

absl::StatusOr<std::unique_ptr<sandbox::Job>> PersistentRuntime::NewJob(const policy::SpawnPlan&,
                                                                        const WaitContext& wait) {
  MutexLock lock(mutex_);
  std::unique_ptr<sandbox::WorkerJob> standby = std::move(standby_);
  lock.Unlock();
  if (standby != nullptr && standby->Waiting()) return standby;
  auto job = sandbox::WorkerJob::Fork(control_.get(), /*last=*/!named_, cgroup_, wait);
  RETURN_IF_ERROR(sandbox::AsRefusal(job.status()));
  return *std::move(job);
}

// Init says so at the end of each job, even of one that never ran.
bool PersistentRuntime::HasProcesses() {
  const WaitContext wait = WaitContext().Within(absl::Seconds(5));
  const auto job = sandbox::WorkerJob::Fork(control_.get(), /*last=*/false, nullptr, wait);
  if (job.ok()) (*job)->Kill();
  return !job.ok() || (*job)->Wait().value_or(sandbox::WorkerExit()).left_processes;
}

void PersistentRuntime::Prepare() {
  const MutexLock lock(mutex_);
  if (!named_ || standby_ != nullptr) return;
  // The next command waits for this, and init may have been stopped.
  const WaitContext brief = WaitContext().Within(absl::Seconds(2));
  standby_ =
      sandbox::WorkerJob::Fork(control_.get(), /*last=*/false, cgroup_, brief).value_or(nullptr);
}

void PersistentRuntime::Terminate() {
  sandbox::ForkRequest request;
  request.set_terminate(true);
  SendMessage(control_.get(), request, {}, MSG_DONTWAIT).IgnoreError();
}

void PersistentRuntime::Stop() { shutdown(control_.get(), SHUT_WR); }

}  // namespace spawnd::broker
