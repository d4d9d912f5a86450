#pragma once

#include <sys/types.h>

#include <functional>

#include "absl/status/statusor.h"
#include "sandbox/init/messages/spec.pb.h"
#include "spawnd/unique_fd.h"

namespace spawnd::sandbox {

// Adds the likely fix to a failure to create or use a namespace.
absl::Status Explain(const absl::Status& status);

// A child that is PID 1 of a new pid namespace, in a new user namespace.
struct Child {
  pid_t pid = 0;
  UniqueFd pidfd;
};

// The child runs `body`, in `cgroup` if that is given, and exits. The caller must have only one
// thread.
absl::StatusOr<Child> ForkIntoNamespaces(const std::function<void()>& body, int cgroup = -1);

// Maps each of the two ids to itself, and no others.
absl::Status MapIds(const Child& child, const Identity& identity);

// For a launcher that is root, before it forks: no process in the namespace can set its groups.
absl::Status TakeGroups(const Identity& identity);

// Takes the worker's ids, if they differ from the launcher's. The capabilities stay, because root
// is not mapped in the namespace.
absl::Status ChangeUser(const Identity& identity);

// Has this pid namespace go on from a number that depends on its init's id on the host. Programs
// keep their pid in lock files, and would take another sandbox's for their own.
absl::Status SpreadPids();

// Moves to new mount, ipc, uts and cgroup namespaces.
absl::Status UnshareNamespaces();

// Moves to a new network namespace with loopback up, and returns it.
absl::StatusOr<UniqueFd> UnshareNetwork();

}  // namespace spawnd::sandbox
