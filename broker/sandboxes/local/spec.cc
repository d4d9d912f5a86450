#include "broker/sandboxes/local/spec.h"

#include "base/files.h"
#include "base/refusal.h"
#include "base/status.h"
#include "broker/sandboxes/persistent.h"

namespace spawnd::broker {
namespace {

using policy::Mount;
using sandbox::Step;

void SetId(const policy::FileId& id, sandbox::FileId& out) {
  out.set_device(id.device);
  out.set_inode(id.inode);
}

void SetCover(const Mount& mount, Step::Cover::Kind kind, Step& step) {
  step.mutable_cover()->set_kind(kind);
  step.mutable_cover()->set_from(mount.source);
  step.mutable_cover()->set_if_needed(mount.if_needed);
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

}  // namespace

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
  if (IsShortage(directory.error)) {
    return Refuse(reason::kLimitExceeded, "cannot open ", mount.source, ": ",
                  strerror(directory.error), ". Wait for spawns to end.");
  }
  if (!directory.is_directory() || !directory.links.empty() || directory.owner != worker.uid) {
    return Refuse(reason::kSandboxFailed, mount.source, " is not a plain directory of uid ",
                  worker.uid, ". Move it away.");
  }
  return directory.id;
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
    case Mount::Kind::kLinkOver:
      SetCover(mount, Step::Cover::LINK, step);
      break;
    case Mount::Kind::kBindOver:
      SetCover(mount, Step::Cover::DIRECTORY, step);
      break;
  }
  return absl::OkStatus();
}

absl::StatusOr<sandbox::SandboxSpec> LocalSpec(const policy::SpawnPlan& plan, bool persistent) {
  ASSIGN_OR_RETURN(sandbox::SandboxSpec spec, WorkerSettings(plan, persistent));
  const Account& worker = plan.access.worker;
  sandbox::Identity& identity = *spec.mutable_identity();
  identity.set_uid(worker.uid);
  identity.set_gid(worker.gid);
  identity.set_change_user(worker.uid != geteuid());
  identity.mutable_groups()->Add(worker.groups.begin(), worker.groups.end());
  for (const Mount& mount : plan.mounts) RETURN_IF_ERROR(ToStep(mount, worker, *spec.add_steps()));
  if (plan.access.profile.limits.memory_bytes || plan.access.profile.limits.cpus) {
    Step& step = *spec.add_steps();
    step.set_target("/sys/fs/cgroup");
    step.mutable_cgroup();
  }
  return spec;
}

}  // namespace spawnd::broker
