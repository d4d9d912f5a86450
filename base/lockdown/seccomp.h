#pragma once

#include <seccomp.h>

#include <cstdint>
#include <map>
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

// A choice by the low half of one argument. The kernel ignores the high half of a 32-bit argument,
// so a filter must too.
struct Choice {
  unsigned argument = 0;
  uint32_t mask = UINT32_MAX;
  std::vector<uint32_t> values;
  uint32_t listed = SCMP_ACT_ALLOW;  // If the masked argument is one of `values`.
  uint32_t other = SCMP_ACT_ALLOW;
};
using Choices = std::map<std::string, Choice>;  // By call.

// Whether some architecture has a system call of this name.
bool IsSystemCall(const std::string& name);

// Negative if this architecture has none.
int SystemCallNumber(const std::string& name);

// Whatever matches no rule gets ENOSYS, as does every call made through a foreign ABI. Rules with
// different actions must not overlap, and a call with a choice has no rule.
absl::StatusOr<std::string> CompileRules(const std::vector<Rule>& rules,
                                         const Choices& choices = {});

}  // namespace spawnd::sandbox
