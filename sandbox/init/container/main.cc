// spawnd-init is process 1 of every container. It takes its commands from the broker over a socket,
// so that the engine never learns an argument or a value. It is linked statically, so that it runs
// in any image and the image's loader has no say.

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <cstdio>

#include "base/files.h"
#include "base/inside.h"
#include "base/ipc/frame.h"
#include "base/ipc/socket.h"
#include "base/lockdown/lockdown.h"
#include "base/paths.h"
#include "base/status.h"
#include "sandbox/init/container/checks.h"
#include "sandbox/init/messages/control.h"
#include "sandbox/init/worker/persistent_init.h"
#include "sandbox/init/worker/targets.h"

namespace spawnd::sandbox {
namespace {

absl::Status WriteFiles(const SandboxSpec& spec) {
  ASSIGN_OR_RETURN(const UniqueFd root, OpenNoLinks(AT_FDCWD, "/", O_PATH));
  Targets targets(root.get());
  for (const Step& step : spec.steps()) {
    if (step.has_tmpfs() || step.bind().managed()) {
      ASSIGN_OR_RETURN(const UniqueFd mount, targets.Existing(step.target()));
      RETURN_IF_ERROR(targets.AllowMount(mount.get()));
    } else if (step.has_file()) {
      ASSIGN_OR_RETURN(const UniqueFd parent, targets.Directory(Dirname(step.target())));
      const absl::Status written = ReplaceFile(parent.get(), Basename(step.target()),
                                               step.file().content(), step.file().mode());
      if (written.ok()) continue;
      return absl::Status(written.code(), absl::StrCat("cannot write ", step.target(),
                                                       " in the container: ", written.message()));
    }
  }
  return absl::OkStatus();
}

// The engine has set a hard limit of its own, which nothing here can raise.
absl::Status FitOpenFiles(SandboxSpec& spec) {
  rlimit limit;
  RETURN_IF_ERROR(Check(getrlimit(RLIMIT_NOFILE, &limit), "cannot read the limit on open files"));
  spec.set_open_files_hard(std::min<uint64_t>(spec.open_files_hard(), limit.rlim_max));
  spec.set_open_files_soft(std::min(spec.open_files_soft(), spec.open_files_hard()));
  return absl::OkStatus();
}

absl::Status Serve(int control) {
  RETURN_IF_ERROR(EmptyCoreDumps());
  // Workers have this process's uid.
  RETURN_IF_ERROR(Check(prctl(PR_SET_DUMPABLE, 0, 0, 0, 0), "cannot become undumpable"));
  ASSIGN_OR_RETURN(const auto limits, ReceiveMessage<ContainerLimits>(control, kMaxControlBytes));
  ASSIGN_OR_RETURN(auto spec, ReceiveMessage<SandboxSpec>(control, kMaxControlBytes));
  RETURN_IF_ERROR(CheckContainer(spec, limits));
  umask(022);
  RETURN_IF_ERROR(WriteFiles(spec));
  RETURN_IF_ERROR(FitOpenFiles(spec));
  // With no user namespace, RLIMIT_NPROC would count the user's processes on the host too.
  if (ReadFile("/proc/self/uid_map", 4096).value_or("").ends_with(" 4294967295\n"))
    spec.clear_processes();
  std::vector<UniqueFd> listeners;
  for (const std::string& path : spec.listen()) {
    ASSIGN_OR_RETURN(listeners.emplace_back(), path == kSecretFiles
                                                   ? OpenNoLinks(AT_FDCWD, path, O_PATH)
                                               : path.starts_with('/') ? ListenUnix(path)
                                                                       : UniqueFd());
  }
  return ServeCommands(control, spec, std::move(listeners));
}

int Main(int argc, char** argv) {
  if (argc != 2 || argv[1][0] != '/') {
    (void)fputs("spawnd-init is a part of spawnd, which starts it in each container.\n", stderr);
    return 2;
  }
  const absl::StatusOr<UniqueFd> control = ConnectUnix(argv[1]);
  if (!control.ok()) {
    (void)fprintf(stderr, "spawnd-init: %s\n", std::string(control.status().message()).c_str());
    return 1;
  }
  // The broker hears of a failure here. Any other exit code is the engine's.
  if (const absl::Status status = Serve(control->get()); !status.ok() && !IsClosed(status)) {
    ReportFailure(control->get(), status);
  }
  return 0;
}

}  // namespace
}  // namespace spawnd::sandbox

int main(int argc, char** argv) { return spawnd::sandbox::Main(argc, argv); }
