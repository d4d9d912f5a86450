#include "sandbox/init/namespaces.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/sched.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <csignal>

#include "absl/strings/numbers.h"
#include "base/files.h"
#include "base/status.h"

namespace spawnd::sandbox {
namespace {

bool SysctlIs(absl::string_view name, absl::string_view value) {
  const absl::StatusOr<std::string> text = ReadFile(absl::StrCat("/proc/sys/", name), 64);
  return text.ok() && *text == absl::StrCat(value, "\n");
}

}  // namespace

absl::Status Explain(const absl::Status& status) {
  const auto with = [&status](absl::string_view fix) {
    return absl::Status(status.code(), absl::StrCat(status.message(), ". ", fix));
  };
  if (absl::IsResourceExhausted(status)) {
    return with(
        "Namespaces are turned off or used up, or there are too many processes. Raise the sysctl "
        "user.max_user_namespaces and the other user.max_*_namespaces.");
  }
  if (!absl::IsPermissionDenied(status)) return status;
  if (SysctlIs("kernel/unprivileged_userns_clone", "0")) {
    return with("User namespaces are off. Set the sysctl kernel.unprivileged_userns_clone to 1.");
  }
  if (SysctlIs("kernel/apparmor_restrict_unprivileged_userns", "1")) {
    return with(
        "AppArmor withholds capabilities in user namespaces. Give spawnd-launcher an AppArmor "
        "profile with the rule \"userns,\", or set the sysctl "
        "kernel.apparmor_restrict_unprivileged_userns to 0.");
  }
  return with(
      "Something forbids user namespaces here: a container's seccomp or AppArmor profile, a "
      "service's RestrictNamespaces=, a chroot or another sandbox. Allow them there, or run spawnd "
      "outside it.");
}

absl::StatusOr<Child> ForkIntoNamespaces(const std::function<void()>& body, int cgroup) {
  constexpr uint64_t kFlags = CLONE_NEWUSER | CLONE_NEWPID | CLONE_PIDFD;
  int pidfd = -1;
  // Moving a process later would wait for an RCU grace period. But the filters of container engines
  // refuse clone3, so it is used only where it is needed.
  clone_args into_cgroup = {.flags = kFlags | CLONE_INTO_CGROUP,
                            .pidfd = reinterpret_cast<uintptr_t>(&pidfd),
                            .exit_signal = SIGCHLD,
                            .cgroup = static_cast<uint64_t>(cgroup)};
  const pid_t pid = cgroup >= 0
                        ? syscall(SYS_clone3, &into_cgroup, sizeof(into_cgroup))
                        : syscall(SYS_clone, kFlags | SIGCHLD, nullptr, &pidfd, nullptr, nullptr);
  if (pid < 0 && errno == ENOSYS && cgroup >= 0) {
    return absl::UnimplementedError(
        "limits need clone3, which a filter around the broker forbids. Allow it; in a systemd "
        "unit, "
        "remove RestrictNamespaces=.");
  }
  if (pid < 0) return Explain(ErrnoError("cannot create a user namespace"));
  if (pid > 0) return Child{pid, UniqueFd(pidfd)};
  body();
  _exit(0);
}

absl::Status MapIds(const Child& child, const Identity& identity) {
  const auto set = [&child](const char* file, const std::string& text) {
    return Explain(WriteExisting(absl::StrCat("/proc/", child.pid, "/", file), text));
  };
  RETURN_IF_ERROR(set("setgroups", "deny"));
  RETURN_IF_ERROR(set("uid_map", absl::StrCat(identity.uid(), " ", identity.uid(), " 1")));
  return set("gid_map", absl::StrCat(identity.gid(), " ", identity.gid(), " 1"));
}

absl::Status TakeGroups(const Identity& identity) {
  if (!identity.change_user()) return absl::OkStatus();
  return Check(setgroups(identity.groups_size(), identity.groups().data()),
               "cannot take the worker's groups");
}

absl::Status ChangeUser(const Identity& identity) {
  if (!identity.change_user()) return absl::OkStatus();
  RETURN_IF_ERROR(Check(setresgid(identity.gid(), identity.gid(), identity.gid()),
                        "cannot take gid ", identity.gid()));
  RETURN_IF_ERROR(Check(setresuid(identity.uid(), identity.uid(), identity.uid()),
                        "cannot take uid ", identity.uid()));
  // The change made it as dumpable as fs.suid_dumpable says.
  return Check(prctl(PR_SET_DUMPABLE, 0, 0, 0, 0), "cannot turn core dumps off");
}

absl::Status SpreadPids() {
  uint64_t outside = 0;
  ASSIGN_OR_RETURN(const std::string self, ReadLink(AT_FDCWD, "/proc/self"));
  if (!absl::SimpleAtoi(self, &outside)) return absl::InternalError("/proc/self is no process");
  // Two primes, so that neighbours land far apart, below the usual pid_max of 32,768.
  const absl::Status set =
      WriteExisting("/proc/sys/kernel/ns_last_pid", absl::StrCat(300 + (outside * 7919 % 32003)));
  // No confinement depends on it, and a kernel or a container may lack the setting.
  const bool lacking =
      absl::IsNotFound(set) || absl::IsPermissionDenied(set) || absl::IsInvalidArgument(set);
  return lacking ? absl::OkStatus() : set;
}

absl::Status UnshareNamespaces() {
  return Explain(Check(unshare(CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP),
                       "cannot create the sandbox's namespaces"));
}

absl::StatusOr<UniqueFd> UnshareNetwork() {
  RETURN_IF_ERROR(Explain(Check(unshare(CLONE_NEWNET), "cannot create the sandbox's network")));
  const UniqueFd fd(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  RETURN_IF_ERROR(Check(fd.get(), "cannot create a socket to set up loopback"));
  ifreq request = {.ifr_ifrn = {"lo"}};
  request.ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING;
  RETURN_IF_ERROR(
      Explain(Check(ioctl(fd.get(), SIOCSIFFLAGS, &request), "cannot bring loopback up")));
  UniqueFd network(ioctl(fd.get(), SIOCGSKNS));
  RETURN_IF_ERROR(Check(network.get(), "cannot open the sandbox's network namespace"));
  return network;
}

}  // namespace spawnd::sandbox
