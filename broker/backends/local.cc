#include "broker/backends/local.h"

#include "absl/algorithm/container.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/places.h"
#include "base/refusal.h"
#include "base/status.h"
#include "policy/plan/plan.h"
#include "sandbox/sandbox.h"
#include "sandbox/worker_filter.h"

namespace spawnd::broker {
namespace {

using policy::Mount;
using sandbox::Step;

void SetId(const policy::FileId& id, sandbox::FileId& out) {
  out.set_device(id.device);
  out.set_inode(id.inode);
}

// Finds a profile's home or /tmp, and creates it on first use.
absl::StatusOr<policy::FileId> StateDirectory(const Mount& mount, const Account& worker) {
  policy::Resolved directory = policy::LocalHost().Resolve(mount.source);
  if (directory.absent() || (directory.owner == 0 && worker.uid != 0)) {
    // The directories above it stay the broker's, so that no process outside a sandbox gets in.
    const absl::Status made = MakeDirectories(mount.source, 0700);
    if (!made.ok())
      return Refuse(reason::kSandboxFailed, made.message(), ". Free some space there.");
    // These fail if another spawn has just done the same.
    if (chmod(mount.source.c_str(), mount.mode) == 0 && worker.uid != geteuid()) {
      (void)!lchown(mount.source.c_str(), worker.uid, worker.gid);
    }
    directory = policy::LocalHost().Resolve(mount.source);
  }
  if (!directory.is_directory() || !directory.links.empty() || directory.owner != worker.uid) {
    return Refuse(reason::kSandboxFailed, mount.source, " is not a plain directory of uid ",
                  worker.uid, ". Move it away.");
  }
  return directory.id;
}

void SetCover(const Mount& mount, Step::Cover::Kind kind, Step& step) {
  step.mutable_cover()->set_kind(kind);
  if (mount.id) SetId(*mount.id, *step.mutable_cover()->mutable_id());
}

absl::Status SetBind(const Mount& mount, const Account& worker, Step::Bind& bind) {
  const bool managed = mount.kind == Mount::Kind::kState;
  ASSIGN_OR_RETURN(const policy::FileId id,
                   managed ? StateDirectory(mount, worker) : mount.id.value());
  SetId(id, *bind.mutable_id());
  bind.set_source(mount.source);
  bind.set_writable(mount.writable);
  bind.set_devices(mount.devices);
  bind.set_managed(managed);
  bind.set_brokers(mount.brokers);
  bind.set_public_only(mount.public_only);
  return absl::OkStatus();
}

absl::Status ToStep(const Mount& mount, const Account& worker, Step& step) {
  step.set_target(mount.target);
  switch (mount.kind) {
    case Mount::Kind::kBind:
    case Mount::Kind::kState:
      return SetBind(mount, worker, *step.mutable_bind());
    case Mount::Kind::kTmpfs:
      step.mutable_tmpfs()->set_mode(mount.mode);
      step.mutable_tmpfs()->set_seal(!mount.writable);
      break;
    case Mount::Kind::kProc:
      step.mutable_proc()->set_uncovered(mount.writable);
      break;
    case Mount::Kind::kDev:
      step.mutable_dev();
      break;
    case Mount::Kind::kDirectory:
      step.mutable_directory();
      break;
    case Mount::Kind::kSymlink:
      step.mutable_symlink()->set_to(mount.source);
      break;
    case Mount::Kind::kFile:
      step.mutable_file()->set_content(mount.content);
      step.mutable_file()->set_mode(mount.mode);
      break;
    case Mount::Kind::kPin:
      SetCover(mount, Step::Cover::PIN, step);
      break;
    case Mount::Kind::kReadOnly:
      SetCover(mount, Step::Cover::READ_ONLY, step);
      break;
    case Mount::Kind::kHide:
      SetCover(mount, Step::Cover::HIDE, step);
      break;
  }
  return absl::OkStatus();
}

// A setuid or setgid program left in the workspace would give the caller the worker's ids.
mode_t ForbiddenModeBits(const policy::Access& access) {
  const policy::Caller& caller = access.caller;
  if (access.worker.uid == caller.uid) return 0;
  const auto shared = [&](gid_t group) {
    return group == caller.gid || absl::c_linear_search(caller.groups, group);
  };
  // Directories in a group's workspace are setgid, and chmod and cp hand that bit back.
  const bool no_other_group =
      shared(access.worker.gid) && absl::c_all_of(access.worker.groups, shared);
  return no_other_group ? S_ISUID : S_ISUID | S_ISGID;
}

}  // namespace

LocalBackend::LocalBackend() = default;
LocalBackend::~LocalBackend() = default;

absl::Status LocalBackend::Start() {
  cgroups_ = sandbox::CgroupTree::Claim();
  rlimit limit;
  RETURN_IF_ERROR(Check(getrlimit(RLIMIT_NOFILE, &limit), "cannot read the limit on open files"));
  // Descriptors in flight count against the uid, up to the sender's limit. With a lower one than
  // the broker's, a worker cannot use up what the broker needs to send its own.
  constexpr rlim_t kPlenty = 8192;
  worker_open_files_.rlim_max = limit.rlim_max >= kPlenty ? limit.rlim_max / 2 : limit.rlim_max;
  worker_open_files_.rlim_cur = std::min(limit.rlim_cur, worker_open_files_.rlim_max);
  limit.rlim_cur = limit.rlim_max;
  RETURN_IF_ERROR(Check(setrlimit(RLIMIT_NOFILE, &limit), "cannot raise the limit on open files"));

  ASSIGN_OR_RETURN(std::string program, FindProgram("spawnd-launcher"));
  ASSIGN_OR_RETURN(launcher_, sandbox::Launcher::Start(std::move(program)));
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<sandbox::Sandbox>> LocalBackend::Launch(
    const std::string& spawn_id, const policy::SpawnPlan& plan) {
  const policy::Profile& profile = plan.access.profile;
  sandbox::SandboxSpec spec;
  const Account& worker = plan.access.worker;
  sandbox::Identity& identity = *spec.mutable_identity();
  identity.set_uid(worker.uid);
  identity.set_gid(worker.gid);
  identity.set_change_user(worker.uid != geteuid());
  identity.mutable_groups()->Add(worker.groups.begin(), worker.groups.end());
  for (const Mount& mount : plan.mounts) RETURN_IF_ERROR(ToStep(mount, worker, *spec.add_steps()));
  spec.set_host_network(profile.network.mode == policy::Network::Mode::kHost);
  const mode_t forbidden_bits = ForbiddenModeBits(plan.access);
  ASSIGN_OR_RETURN(
      *spec.mutable_filter(),
      sandbox::WorkerFilter(profile.syscalls.allow, profile.syscalls.deny, forbidden_bits));
  spec.set_filter_allows_setup(profile.syscalls.deny.empty() && forbidden_bits == 0);
  if (profile.ssh_agent.mode != policy::SshAgent::Mode::kOff) spec.add_listen(policy::kAgentSocket);
  if (!profile.may_spawn.empty()) spec.add_listen(policy::kBrokerSocket);
  spec.set_open_files_soft(worker_open_files_.rlim_cur);
  spec.set_open_files_hard(worker_open_files_.rlim_max);
  const sandbox::ResourceLimits limits = {profile.limits.memory_bytes, profile.limits.cpus,
                                          profile.limits.processes};
  // With @nested a worker can mount the cgroup that it is in, which must not be the broker's.
  const bool apart = cgroups_.claimed() && absl::c_linear_search(profile.syscalls.allow, "@nested");
  if (!limits.any() && !apart) return launcher_->Launch(spec);
  ASSIGN_OR_RETURN(std::unique_ptr<sandbox::Cgroup> cgroup, cgroups_.Create(spawn_id, limits));
  return launcher_->Launch(spec, std::move(cgroup));
}

}  // namespace spawnd::broker
