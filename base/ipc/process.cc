#include "base/ipc/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstring>

#include "absl/cleanup/cleanup.h"
#include "base/files.h"
#include "base/status.h"
#include "spawnd/unique_fd.h"

namespace spawnd {

absl::StatusOr<Process> Process::Start(const ProcessOptions& options) {
  posix_spawn_file_actions_t actions;
  posix_spawnattr_t attributes;
  posix_spawn_file_actions_init(&actions);
  posix_spawnattr_init(&attributes);
  const absl::Cleanup destroy = [&] {
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
  };
  int error = 0;
  const auto step = [&error](int result) { error = error != 0 ? error : result; };

  // Copies above the targets, so that no dup2 overwrites a later one's source.
  const int count = options.fds.size();
  std::vector<UniqueFd> copies;
  for (int target = 0; target < count; ++target) {
    if (options.fds[target] < 0) {
      step(posix_spawn_file_actions_addopen(&actions, target, "/dev/null", O_RDWR, 0));
      continue;
    }
    copies.emplace_back(fcntl(options.fds[target], F_DUPFD_CLOEXEC, count));
    RETURN_IF_ERROR(Check(copies.back().get(), "cannot start ", options.argv[0]));
    step(posix_spawn_file_actions_adddup2(&actions, copies.back().get(), target));
  }
  std::string path = options.argv[0];
  if (options.program >= 0) {
    copies.emplace_back(fcntl(options.program, F_DUPFD_CLOEXEC, count + 1));
    RETURN_IF_ERROR(Check(copies.back().get(), "cannot start ", path));
    // Opened again, because after dup2 it would stay open in the program.
    step(posix_spawn_file_actions_addopen(&actions, count, FdPath(copies.back().get()).c_str(),
                                          O_PATH | O_CLOEXEC, 0));
    path = FdPath(count);
  }
  step(posix_spawn_file_actions_addclosefrom_np(&actions, options.program < 0 ? count : count + 1));
  if (!options.directory.empty()) {
    step(posix_spawn_file_actions_addchdir_np(&actions, options.directory.c_str()));
  }

  sigset_t signals;
  sigemptyset(&signals);
  step(posix_spawnattr_setsigmask(&attributes, &signals));
  sigfillset(&signals);
  step(posix_spawnattr_setsigdefault(&attributes, &signals));
  step(posix_spawnattr_setflags(
      &attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF));

  std::vector<char*> argv;
  argv.reserve(options.argv.size() + 1);
  for (const std::string& argument : options.argv) {
    argv.push_back(const_cast<char*>(argument.c_str()));
  }
  argv.push_back(nullptr);
  std::vector<char*> environment;
  for (char** next = environ; options.inherit_environment && *next != nullptr; ++next) {
    const std::string_view name(*next, strcspn(*next, "=") + 1);
    const auto replaces = [name](const std::string& one) { return one.starts_with(name); };
    if (std::ranges::none_of(options.variables, replaces)) environment.push_back(*next);
  }
  for (const std::string& one : options.variables)
    environment.push_back(const_cast<char*>(one.c_str()));
  environment.push_back(nullptr);
  Process process;
  if (error == 0) {
    error = posix_spawn(&process.pid_, path.c_str(), &actions, &attributes, argv.data(),
                        environment.data());
  }
  if (error != 0) return absl::ErrnoToStatus(error, "cannot start " + options.argv[0]);
  return process;
}

Process::~Process() { End(); }

int Process::End() {
  // The id cannot have been reused: the process is an unreaped child.
  if (pid_ > 0) kill(pid_, SIGKILL);
  return Wait();
}

int Process::Wait() {
  int status = -1;
  if (pid_ > 0) TEMP_FAILURE_RETRY(waitpid(pid_, &status, 0));
  pid_ = 0;
  return status;
}

bool SignalPidfd(int pidfd, int signal) {
  return syscall(SYS_pidfd_send_signal, pidfd, signal, nullptr, 0) == 0;
}

}  // namespace spawnd
