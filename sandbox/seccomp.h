#ifndef SPAWND_SANDBOX_SECCOMP_H_
#define SPAWND_SANDBOX_SECCOMP_H_

#include <seccomp.h>

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace spawnd::sandbox {

// What to do with a call when all the conditions on its arguments hold.
struct Rule {
  std::string call;
  uint32_t action = SCMP_ACT_ALLOW;
  std::vector<scmp_arg_cmp> conditions;
};

// Whether some architecture has a system call of this name.
bool IsSystemCall(const std::string& name);

// Whatever matches no rule gets ENOSYS, as does every call made through a foreign ABI. Rules with
// different actions must not overlap.
absl::StatusOr<std::string> CompileRules(const std::vector<Rule>& rules);

}  // namespace spawnd::sandbox

#endif  // SPAWND_SANDBOX_SECCOMP_H_
