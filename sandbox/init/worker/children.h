#pragma once

#include <sys/signalfd.h>
#include <sys/syscall.h>

#include <csignal>
#include <set>

#include "absl/status/statusor.h"
#include "base/status.h"
#include "spawnd/unique_fd.h"

// What both kinds of init need around a fork.
namespace spawnd::sandbox {

inline absl::Status CloseAllBut(std::set<unsigned> keep) {
  keep.insert(UINT32_MAX);
  unsigned first = 0;
  for (const unsigned kept : keep) {
    if (first < kept) {
      RETURN_IF_ERROR(Check(syscall(SYS_close_range, first, kept - 1, 0),
                            "cannot close descriptors (spawnd needs Linux 5.15 or later)"));
    }
    first = kept + 1;
  }
  return absl::OkStatus();
}

// Returns a descriptor that is readable when a child has ended.
inline absl::StatusOr<UniqueFd> WatchChildren() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGCHLD);
  // The launcher ignores the signal, which would throw the worker's status away.
  if (signal(SIGCHLD, SIG_DFL) == SIG_ERR) return ErrnoError("cannot reset SIGCHLD");
  RETURN_IF_ERROR(Check(sigprocmask(SIG_BLOCK, &signals, nullptr), "cannot block SIGCHLD"));
  UniqueFd fd(signalfd(-1, &signals, SFD_CLOEXEC));
  RETURN_IF_ERROR(Check(fd.get(), "cannot watch for SIGCHLD"));
  return fd;
}

}  // namespace spawnd::sandbox
