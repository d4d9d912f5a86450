#include "sandbox/init/mounter.h"

#include <fcntl.h>
#include <linux/nsfs.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "base/files.h"
#include "base/ipc/frame.h"
#include "base/refusal.h"
#include "sandbox/init/covers.h"
#include "sandbox/init/messages/control.h"
#include "sandbox/init/namespaces.h"
#include "sandbox/init/worker/children.h"

namespace spawnd::sandbox {
namespace {

absl::Status EnterMounts(int mounts) {
  return Check(setns(mounts, CLONE_NEWNS), "cannot join the sandbox's mounts");
}

// Whoever made a user namespace has every capability in it.
absl::Status JoinSandbox(int mounts) {
  const UniqueFd owner(ioctl(mounts, NS_GET_USERNS));
  // EINVAL: it is this process's own, as with an engine that runs as root.
  const bool in_owner =
      owner.valid() && (setns(owner.get(), CLONE_NEWUSER) == 0 || errno == EINVAL);
  if (in_owner && setns(mounts, CLONE_NEWNS) == 0) return absl::OkStatus();
  if (errno == EPERM)
    return WithReason(absl::UnimplementedError("the sandbox belongs to another user"),
                      reason::kCannotEnforce.name);
  return ErrnoError("cannot join the sandbox");
}

// A tmpfs in a mount namespace of its own, where no worker can reach it.
class ScratchStash {
 public:
  ScratchStash(int namespaces, int mounts) : namespaces_(namespaces), mounts_(mounts) {}

  absl::StatusOr<UniqueFd> operator()(mode_t mode, const std::string& content) {
    RETURN_IF_ERROR(scratch_.valid() ? EnterMounts(scratch_.get()) : Create());
    absl::StatusOr<UniqueFd> tree = NewEntry(tmpfs_.get(), mode, content);
    RETURN_IF_ERROR(EnterMounts(mounts_));
    return tree;
  }

 private:
  absl::Status Create() {
    RETURN_IF_ERROR(Explain(Check(unshare(CLONE_NEWNS), "cannot create a mount namespace")));
    RETURN_IF_ERROR(MakeMountsPrivate());
    ASSIGN_OR_RETURN(tmpfs_, NewTmpfs(0755));
    RETURN_IF_ERROR(Attach(tmpfs_.get(), AT_FDCWD, "/"));
    scratch_.Reset(openat(namespaces_, "mnt", O_RDONLY | O_CLOEXEC));
    return Check(scratch_.get(), "cannot open a mount namespace");
  }

  const int namespaces_;
  const int mounts_;
  UniqueFd scratch_;
  UniqueFd tmpfs_;
};

absl::Status RunMounter(const Identity& identity, int socket, int mounts) {
  alarm(kMounterSeconds);
  RETURN_IF_ERROR(CloseAllBut({static_cast<unsigned>(socket), static_cast<unsigned>(mounts)}));
  ASSIGN_OR_RETURN(const SandboxSpec spec, ReceiveMessage<SandboxSpec>(socket, kMaxControlBytes));
  RETURN_IF_ERROR(Check(prctl(PR_SET_DUMPABLE, 0, 0, 0, 0), "cannot become undumpable"));
  // The sandbox's /proc does not show this process.
  const UniqueFd namespaces(open("/proc/self/ns", O_PATH | O_CLOEXEC));
  RETURN_IF_ERROR(Check(namespaces.get(), "cannot open /proc/self/ns"));
  RETURN_IF_ERROR(TakeGroups(identity));
  RETURN_IF_ERROR(JoinSandbox(mounts));
  // A process that is inside a directory stays below its new pin, and must get later covers too.
  RETURN_IF_ERROR(
      Check(syscall(SYS_mount, nullptr, "/", nullptr, long{MS_REC | MS_SHARED}, nullptr),
            "cannot share the sandbox's mounts with their pins"));
  RETURN_IF_ERROR(ChangeUser(identity));
  umask(0);
  ASSIGN_OR_RETURN(const UniqueFd root, OpenNoLinks(AT_FDCWD, "/", O_PATH));
  Targets targets(root.get());
  ScratchStash stash(namespaces.get(), mounts);
  Coverer coverer(targets, std::ref(stash));
  for (const Step& step : spec.steps()) {
    RETURN_IF_ERROR(InStep(step, coverer.Place(step.target(), step.cover())));
  }
  // Here, because freeing the scratch namespace takes longer than all the rest.
  return SendMessage(socket, Report());
}

}  // namespace

absl::Status ForkMounter(const Identity& identity, int socket, int mounts) {
  const pid_t pid = fork();
  if (pid != 0) return Check(pid, "cannot start a process to mount in the sandbox");
  if (const absl::Status status = RunMounter(identity, socket, mounts); !status.ok()) {
    ReportFailure(socket, status);
  }
  _exit(0);
}

}  // namespace spawnd::sandbox
