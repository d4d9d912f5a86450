// spawnd-launcher forks each sandbox's init and mounters. It is a program of its own so that no
// sandbox starts from a copy of the broker's memory. It never sees a spec, a command or an
// environment.

#include <linux/keyctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdio>

#include "base/ipc/frame.h"
#include "base/ipc/process.h"
#include "base/status.h"
#include "sandbox/init/init.h"
#include "sandbox/init/messages/control.h"
#include "sandbox/init/mounter.h"
#include "sandbox/init/namespaces.h"
#include "sandbox/init/public_view.h"

namespace spawnd::sandbox {
namespace {

// All sandboxes share one new keyring, since one each would use up the user's quota of keys.
// Workers cannot make keyring calls, so they cannot meet in it.
absl::Status LeaveSessionKeyring() {
  if (syscall(SYS_keyctl, KEYCTL_JOIN_SESSION_KEYRING, nullptr) >= 0) return absl::OkStatus();
  // The kernel has no keyrings, or a filter that workers inherit forbids them.
  if (errno == ENOSYS || errno == EPERM) return absl::OkStatus();
  return ErrnoError("cannot create a session keyring (see the sysctl kernel.keys.maxkeys)");
}

absl::Status Launch(const LaunchRequest& request, int control, int cgroup,
                    OwnerlessViews& ownerless, const std::string& init_filter) {
  std::vector<UniqueFd> views;
  Report report;
  for (const std::string& source : request.public_sources()) {
    // Where this fails, init copies the public files instead.
    views.push_back(ownerless.Make(source).value_or(UniqueFd()));
    if (!views.back().valid()) report.set_copies(true);
  }
  const auto run_init = [&] {
    const absl::Status status = RunInit(control, std::move(views), init_filter);
    if (!status.ok()) ReportFailure(control, status);
  };
  RETURN_IF_ERROR(TakeGroups(request.identity()));
  ASSIGN_OR_RETURN(const Child init, ForkIntoNamespaces(run_init, cgroup));
  absl::Status status = MapIds(init, request.identity());
  if (status.ok()) status = SendMessage(control, report, {init.pidfd.get()});
  if (!status.ok()) SignalPidfd(init.pidfd.get(), SIGKILL);
  return status;
}

absl::Status Serve() {
  // The kernel reaps each init.
  if (signal(SIGCHLD, SIG_IGN) == SIG_ERR) return ErrnoError("cannot ignore SIGCHLD");
  RETURN_IF_ERROR(LeaveSessionKeyring());
  ASSIGN_OR_RETURN(const std::string init_filter, CompileInitFilter());
  RETURN_IF_ERROR(SendMessage(kLauncherSocket, Report()));
  OwnerlessViews ownerless;
  while (true) {
    std::vector<UniqueFd> control;
    ASSIGN_OR_RETURN(const LaunchRequest request,
                     ReceiveMessage<LaunchRequest>(kLauncherSocket, kMaxControlBytes, &control));
    if (control.empty()) return absl::InternalError("a request came without its socket");
    const int second = control.size() > 1 ? control[1].get() : -1;
    const absl::Status status =
        request.mounter() ? ForkMounter(request.identity(), control[0].get(), second)
                          : Launch(request, control[0].get(), second, ownerless, init_filter);
    if (!status.ok()) ReportFailure(control[0].get(), status);
  }
}

int Main() {
  if (send(kLauncherSocket, "", 0, MSG_NOSIGNAL) < 0) {
    (void)fputs("spawnd-launcher is a part of spawnd, which starts it when needed.\n", stderr);
    return 2;
  }
  const absl::Status status = Serve();
  if (!IsClosed(status)) ReportFailure(kLauncherSocket, status);
  close(kLauncherSocket);
  // With SIGCHLD ignored, this returns when no child is left.
  TEMP_FAILURE_RETRY(wait(nullptr));
  return IsClosed(status) ? 0 : 1;
}

}  // namespace
}  // namespace spawnd::sandbox

int main() { return spawnd::sandbox::Main(); }
