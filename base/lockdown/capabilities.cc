#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>

#include "base/files.h"
#include "base/lockdown/lockdown.h"
#include "base/status.h"

namespace spawnd::sandbox {
namespace {

using Sets = std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3>;

long Transfer(long call, Sets& sets) {
  __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
  return syscall(call, &header, sets.data());
}

absl::Status LimitBoundingSet(uint32_t kept) {
  // Reading fails just past the last capability that this kernel has.
  unsigned long capability = 0;
  for (int held; (held = prctl(PR_CAPBSET_READ, capability, 0, 0, 0)) >= 0; ++capability) {
    if (held == 0 || (uint64_t{kept} >> capability & 1) != 0) continue;
    RETURN_IF_ERROR(Check(prctl(PR_CAPBSET_DROP, capability, 0, 0, 0), "cannot drop a capability"));
  }
  if (errno != EINVAL || capability == 0) return ErrnoError("cannot read the bounding set");
  return absl::OkStatus();
}

absl::Status CheckKeptOnly(uint32_t kept) {
  Sets sets = {};
  RETURN_IF_ERROR(Check(Transfer(SYS_capget, sets), "cannot read capabilities"));
  for (const auto& set : sets) {
    if (((set.effective | set.permitted) & ~kept) != 0 || set.inheritable != 0) {
      return absl::InternalError("capabilities remain after they were dropped");
    }
    kept = 0;
  }
  if (prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) != 1) {
    return absl::InternalError("no_new_privs did not take effect");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ForbidCoreDumps() {
  // One byte, not none: only that also stops a dump to a pipe. The hard limit too, because any
  // process of the same uid can raise the soft one.
  rlimit core = {};
  RETURN_IF_ERROR(Check(getrlimit(RLIMIT_CORE, &core), "cannot read the limit on core dumps"));
  core.rlim_cur = core.rlim_max = std::min<rlim_t>(core.rlim_max, 1);
  return Check(setrlimit(RLIMIT_CORE, &core), "cannot turn core dumps off");
}

absl::Status EmptyCoreDumps() {
  const absl::Status written = WriteExisting("/proc/self/coredump_filter", "0");
  // A kernel that makes no dumps has no such file.
  return absl::IsNotFound(written) ? absl::OkStatus() : written;
}

absl::Status EmptyBoundingSet() { return LimitBoundingSet(0); }

absl::Status DropCapabilities() { return KeepCapabilities(0); }

absl::Status KeepCapabilities(uint32_t kept) {
  RETURN_IF_ERROR(Check(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "cannot set no_new_privs"));
  Sets sets = {};
  RETURN_IF_ERROR(Check(Transfer(SYS_capget, sets), "cannot read capabilities"));
  if ((sets[0].effective & CAP_TO_MASK(CAP_SETPCAP)) != 0) RETURN_IF_ERROR(LimitBoundingSet(kept));
  // The kernel keeps the ambient set within the inheritable one, so this empties it too.
  sets = {{{.effective = kept, .permitted = kept}}};
  RETURN_IF_ERROR(Check(Transfer(SYS_capset, sets), "cannot drop capabilities"));
  return CheckKeptOnly(kept);
}

}  // namespace spawnd::sandbox
