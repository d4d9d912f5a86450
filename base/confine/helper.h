#pragma once

#include <cstdint>
#include <initializer_list>
#include <vector>

#include "absl/status/status.h"
#include "base/lockdown/seccomp.h"

// How a helper gives up everything before it parses untrusted bytes.
namespace spawnd::sandbox {

// Rules that allow these calls with any arguments.
std::vector<Rule> Allow(std::initializer_list<const char*> calls);

// A condition on a 32-bit argument, whose high half the kernel ignores.
scmp_arg_cmp ArgumentIs(unsigned argument, int value);

// For a process with one thread. Makes it non-dumpable, drops its capabilities, forbids it files
// with Landlock, and leaves it only the system calls in `rules`.
absl::Status ConfineHelper(const std::vector<Rule>& rules);

}  // namespace spawnd::sandbox
