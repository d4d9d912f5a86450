#include <linux/landlock.h>
#include <sys/syscall.h>

#include <cstdint>

#include "base/lockdown/lockdown.h"
#include "base/status.h"
#include "spawnd/unique_fd.h"

namespace spawnd::sandbox {
namespace {

// landlock_ruleset_attr as of ABI 6. Older kernels accept it while the fields they lack are zero.
struct Ruleset {
  uint64_t files = 0;
  uint64_t network = 0;
  uint64_t scopes = 0;
};
constexpr uint64_t kScopeAbstractSockets = 1;

// Zero if the kernel has no Landlock, or has it turned off.
absl::StatusOr<long> Abi() {
  const long abi =
      syscall(SYS_landlock_create_ruleset, nullptr, size_t{0}, LANDLOCK_CREATE_RULESET_VERSION);
  if (abi >= 0) return abi;
  if (errno == ENOSYS || errno == EOPNOTSUPP) return 0;
  return ErrnoError("cannot ask for the Landlock version");
}

// With no rule added, all that a ruleset handles is denied.
absl::Status Deny(const Ruleset& handled) {
  const UniqueFd ruleset(syscall(SYS_landlock_create_ruleset, &handled, sizeof(handled), 0));
  RETURN_IF_ERROR(Check(ruleset.get(), "cannot create a Landlock ruleset"));
  return Check(syscall(SYS_landlock_restrict_self, ruleset.get(), 0), "cannot apply Landlock");
}

// The rights are consecutive bits. ABI 2 added REFER, 3 TRUNCATE and 5 IOCTL_DEV.
uint64_t AllFileRights(long abi) {
  const int count = 13 + (abi >= 2 ? 1 : 0) + (abi >= 3 ? 1 : 0) + (abi >= 5 ? 1 : 0);
  return (uint64_t{1} << count) - 1;
}

}  // namespace

absl::Status ScopeAbstractSockets() {
  ASSIGN_OR_RETURN(const long abi, Abi());
  return abi < 6 ? absl::OkStatus() : Deny({.scopes = kScopeAbstractSockets});
}

absl::Status ForbidFileAccess() {
  ASSIGN_OR_RETURN(const long abi, Abi());
  return abi < 1 ? absl::OkStatus() : Deny({.files = AllFileRights(abi)});
}

}  // namespace spawnd::sandbox
