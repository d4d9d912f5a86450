#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

// Ways for a process with one thread to give up power for good. DropCapabilities() comes first: the
// kernel allows the others only under no_new_privs.
namespace spawnd::sandbox {

// Keeps any program that this process or its children run from gaining a capability.
absl::Status EmptyBoundingSet();

// Empties every capability set, sets no_new_privs, and checks the result. A process without
// CAP_SETPCAP cannot empty its bounding set, but under no_new_privs it gains nothing from it.
absl::Status DropCapabilities();

// The same, but for the capabilities in this mask, which the process must have.
absl::Status KeepCapabilities(uint32_t kept);

// A seccomp program that allows these system calls and answers all others with ENOSYS. A call that
// only other architectures have is skipped; an unknown name is an error.
absl::StatusOr<std::string> CompileFilter(const std::vector<std::string>& allowed);

absl::Status InstallFilter(absl::string_view program);

// For this process and all that it starts, whatever programs they run.
absl::Status ForbidCoreDumps();

// Leaves all memory out of a dump that is made regardless, as one to a socket is. This too is
// inherited. The process must still be dumpable.
absl::Status EmptyCoreDumps();

// Puts abstract Unix sockets that other processes made out of reach. Does nothing before Landlock
// ABI 6 (Linux 6.12).
absl::Status ScopeAbstractSockets();

// Forbids opening, running, creating and removing files. Open descriptors keep working. Does
// nothing on a kernel without Landlock.
absl::Status ForbidFileAccess();

}  // namespace spawnd::sandbox
