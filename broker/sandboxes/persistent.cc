#include "broker/sandboxes/persistent.h"

#include <sys/resource.h>
#include <sys/socket.h>

#include "base/inside.h"
#include "sandbox/host/worker_filter.h"
#include "sandbox/init/messages/control.h"

namespace spawnd::broker {
namespace {

rlimit worker_open_files;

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
  ASSIGN_OR_RETURN(*spec.mutable_filter(),
                   sandbox::WorkerFilter(calls.allow, calls.deny, plan.forbidden_mode_bits));
  spec.set_filter_allows_setup(calls.deny.empty() && plan.forbidden_mode_bits == 0);
  if (persistent) {
    ASSIGN_OR_RETURN(*spec.mutable_persistent_filter(), sandbox::WorkerFilter(calls.allow, {}, 0));
  }
  if (profile.ssh_agent.mode != policy::SshAgent::Mode::kOff) spec.add_listen(kAgentSocket);
  if (!profile.may_spawn.empty()) spec.add_listen(kBrokerSocket);
  if (!spec.host_network()) {
    const policy::Network& network = profile.network;
    if (network.mode == policy::Network::Mode::kProxy) {
      spec.add_listen(LoopbackPort(kProxyPort));
    }
    for (const int port : network.local_ports) spec.add_listen(LoopbackPort(port));
    if (persistent && !network.publish.empty()) spec.add_listen(kSocketSource);
  }
  spec.set_open_files_soft(worker_open_files.rlim_cur);
  spec.set_open_files_hard(worker_open_files.rlim_max);
  return spec;
}

absl::Status PersistentRuntime::Build(const sandbox::SandboxSpec& spec) {
  return sandbox::AsRefusal(
      sandbox::SendSpec(control_.get(), spec, UniqueFd(), 0, listeners_).status());
}

absl::StatusOr<std::unique_ptr<sandbox::Job>> PersistentRuntime::NewJob(const policy::SpawnPlan&,
                                                                        const WaitContext&) {
  MutexLock lock(mutex_);
  std::unique_ptr<sandbox::WorkerJob> standby = std::move(standby_);
  lock.Unlock();
  if (standby != nullptr && standby->Waiting()) return standby;
  auto job = sandbox::WorkerJob::Fork(control_.get(), /*last=*/!named_, cgroup_);
  RETURN_IF_ERROR(sandbox::AsRefusal(job.status()));
  return *std::move(job);
}

void PersistentRuntime::Prepare() {
  const MutexLock lock(mutex_);
  if (!named_ || standby_ != nullptr) return;
  standby_ = sandbox::WorkerJob::Fork(control_.get(), /*last=*/false, cgroup_).value_or(nullptr);
}

void PersistentRuntime::Stop() { shutdown(control_.get(), SHUT_WR); }

}  // namespace spawnd::broker
