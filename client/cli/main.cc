#include <fcntl.h>
#include <grpc/support/log.h>
#include <malloc.h>
#include <unistd.h>

#include <csignal>

#include "absl/synchronization/mutex.h"
#include "base/ipc/protobuf_log.h"
#include "client/cli/arguments.h"
#include "client/cli/broker_access.h"
#include "client/cli/console.h"

#if __has_include(<grpcpp/version_info.h>)
#include <grpcpp/version_info.h>
#endif

namespace spawnd::cli {
namespace {

// Otherwise a socket could get one of these numbers, and with it the worker's output.
bool FillStandardDescriptors() {
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) {
    if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd) return false;
  }
  return true;
}

// Standard error is the worker's. Since 1.65, gRPC shares protobuf's log, which is Abseil's.
void SilenceLibraries() {
#if GRPC_CPP_VERSION_MAJOR * 1000 + GRPC_CPP_VERSION_MINOR < 1065
  gpr_set_log_function([](gpr_log_func_args*) {});
#endif
  SilenceProtobuf();
}

int Main(int argc, char** argv) {
  if (!FillStandardDescriptors()) return kExitRunFailed;
  // An arena for each of gRPC's threads would take longer to map than they ever spend in it.
  mallopt(M_ARENA_MAX, 1);
  signal(SIGCHLD, SIG_DFL);  // If it is ignored, a private broker's status is lost.
  SilenceLibraries();
  // On in the distribution's build, where it slows each of gRPC's locks.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);

  std::variant<Arguments, int> parsed = ParseArguments({argv + 1, argv + argc});
  Arguments* arguments = std::get_if<Arguments>(&parsed);
  if (arguments == nullptr) return *std::get_if<int>(&parsed);
  const absl::Status followed = FollowNamedSocket(*arguments);
  return followed.ok() ? arguments->command(*arguments) : CouldNotRun(followed);
}

}  // namespace
}  // namespace spawnd::cli

// Nothing is buffered, and gRPC's threads are still running: skip the static destructors.
int main(int argc, char** argv) { _exit(spawnd::cli::Main(argc, argv)); }
