#include "broker/secrets/impersonation.h"

#include <grp.h>
#include <linux/capability.h>
#include <linux/securebits.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/lockdown/lockdown.h"
#include "base/paths.h"
#include "base/status.h"

namespace spawnd::broker {
namespace {

// The bare calls change one thread. The C library's change them all.
bool SetGroups(const std::vector<gid_t>& groups) {
  return syscall(SYS_setgroups, groups.size(), groups.data()) == 0;
}

// Changing an effective id makes the process as dumpable as fs.suid_dumpable says.
bool SetEffective(long call, unsigned id) {
  return syscall(call, -1, id, -1) == 0 && prctl(PR_SET_DUMPABLE, 0) == 0;
}

}  // namespace

absl::Status DropSystemPrivileges() {
  if (getuid() != 0 || geteuid() != 0) {
    return absl::PermissionDeniedError(
        "a system broker must be started by root. Leave out --system for a broker of your own.");
  }
  RETURN_IF_ERROR(Check(setgroups(0, nullptr), "cannot drop groups"));
  RETURN_IF_ERROR(Check(setresgid(0, 0, 0), "cannot set the group"));
  // With this bit, taking a caller's uid would not suspend the capabilities.
  if (prctl(PR_GET_SECUREBITS) & SECBIT_NO_SETUID_FIXUP) {
    return absl::FailedPreconditionError(
        "a system broker cannot run with the secure bit no-setuid-fixup. Start it without.");
  }
  return sandbox::KeepCapabilities(CAP_TO_MASK(CAP_CHOWN) | CAP_TO_MASK(CAP_SETGID) |
                                   CAP_TO_MASK(CAP_SETUID));
}

absl::Status ActAs(const Account& account, const policy::BrokerConfig& config,
                   absl::FunctionRef<void()> action) {
  if (!config.system) {
    action();
    return absl::OkStatus();
  }
  absl::Status status;
  if (SetGroups(account.groups) && SetEffective(SYS_setresgid, account.gid) &&
      SetEffective(SYS_setresuid, account.uid)) {
    action();
  } else {
    status = ErrnoError("cannot act as uid ", account.uid);
  }
  // A thread with a caller's ids must not go on to serve anybody.
  if (!SetEffective(SYS_setresuid, 0) || !SetEffective(SYS_setresgid, 0) || !SetGroups({})) {
    _exit(EXIT_FAILURE);
  }
  return status;
}

policy::Resolved Impersonation::HostAs::Resolve(const std::string& path) const {
  policy::Resolved resolved = {.path = NormalizePath(path), .error = EPERM};
  ActAs(account_, config_, [&] { resolved = host_.Resolve(path); }).IgnoreError();
  return resolved;
}

absl::StatusOr<std::string> Impersonation::HostAs::Read(const std::string& path,
                                                        size_t limit) const {
  absl::StatusOr<std::string> content;
  RETURN_IF_ERROR(ActAs(account_, config_, [&] { content = host_.Read(path, limit); }));
  return content;
}

absl::StatusOr<std::vector<std::string>> Impersonation::HostAs::List(
    const std::string& path) const {
  absl::StatusOr<std::vector<std::string>> names;
  RETURN_IF_ERROR(ActAs(account_, config_, [&] { names = host_.List(path); }));
  return names;
}

bool Impersonation::HostAs::MayBrowse(const std::string& path) const {
  bool may = false;
  ActAs(account_, config_, [&] { may = host_.MayBrowse(path); }).IgnoreError();
  return may;
}

}  // namespace spawnd::broker
