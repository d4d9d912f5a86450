#include "client/cli/allow/user_tools.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>

#include "absl/algorithm/container.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/ipc/process.h"
#include "base/paths.h"
#include "base/places.h"
#include "base/status.h"
#include "client/cli/adopt/draft.h"
#include "policy/plan/access.h"
#include "policy/plan/paths/protected_paths.h"

namespace spawnd::cli {

std::string VariableOf(const char* name) {
  const char* value = getenv(name);
  return value == nullptr ? "" : value;
}

std::string DirectoryOf(const char* variable, const std::string& usual) {
  const std::string value = VariableOf(variable);
  return NormalizePath(value.starts_with('/') ? value : JoinPath(HomeDirectory(), usual));
}

bool IsPresent(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

UserTools::UserTools(const policy::Policy& policy) : home_(RealPath(HomeDirectory())) {
  for (const std::string& path : policy::WritablePaths(policy)) {
    writable_.push_back(RealPath(policy::ExpandHome(path, home_)));
  }
  // The built-in profile, or another policy's, may have worked in the project around here.
  for (std::string dir = RealPath(AbsolutePath(".").value_or("/"));
       dir != "/" && !IsWithin(home_, dir); dir = Dirname(dir)) {
    const bool is_tools_own = dir.starts_with(home_ + "/.");
    if (!is_tools_own && IsPresent(dir + "/.git")) writable_.push_back(dir);
  }
  const std::vector<std::string> directories = absl::StrSplit(VariableOf("PATH"), ':');
  // The tools look for these in PATH themselves.
  constexpr const char* kRunByTools[] = {"bash",   "git",     "java",  "node", "npm",
                                         "python", "python3", "rustc", "sh"};
  for (const std::string& directory : directories) {
    const auto leads_to_workers = [&](const char* program) {
      return WorkersCanWrite(RealPath(JoinPath(directory, program)));
    };
    if (directory.starts_with('/') && !WorkersCanWrite(NormalizePath(directory)) &&
        !WorkersCanWrite(RealPath(directory))) {
      search_path_.push_back(directory);
      if (absl::c_none_of(kRunByTools, leads_to_workers)) tools_path_.push_back(directory);
    }
  }
}

bool UserTools::WorkersCanWrite(const std::string& real_path) const {
  return absl::c_any_of(writable_, [&](const std::string& place) {
    if (!IsWithin(real_path, place)) return false;
    // A root that holds the home leaves out its dot-directories, and what the user cannot write.
    return !IsWithin(home_, place) ||
           (!real_path.starts_with(home_ + "/.") && !policy::InBase(RealPath(real_path)) &&
            access(real_path.c_str(), W_OK) == 0);
  });
}

std::string UserTools::Find(const std::string& program) const {
  for (const std::string& directory : search_path_) {
    std::string path = JoinPath(RealPath(directory), program);
    struct stat info;
    if (stat(path.c_str(), &info) == 0 && S_ISREG(info.st_mode) &&
        access(path.c_str(), X_OK) == 0 && !WorkersCanWrite(RealPath(path))) {
      return path;
    }
  }
  return "";
}

absl::StatusOr<UserTools::Output> UserTools::Run(std::vector<std::string> argv,
                                                 const Options& options) const {
  constexpr size_t kMaxOutputBytes = 16 << 20;
  const std::string name = std::exchange(argv[0], Find(argv[0]));
  if (argv[0].empty()) {
    return absl::NotFoundError(absl::StrCat(
        name, " is not in PATH, outside the directories that workers can write. Install it."));
  }
  const UniqueFd out(memfd_create("out", MFD_CLOEXEC));
  const UniqueFd err(memfd_create("err", MFD_CLOEXEC));
  RETURN_IF_ERROR(Check(std::min(out.get(), err.get()), "cannot start ", name));
  std::vector<std::string> variables = options.variables;
  variables.push_back("PATH=" + absl::StrJoin(tools_path_, ":"));
  variables.push_back("PWD=" + options.directory);
  // These could name a project's code.
  variables.insert(variables.end(), {"PYTHONPATH=", "NODE_PATH=", "NODE_OPTIONS="});
  ASSIGN_OR_RETURN(Process process, Process::Start({.argv = argv,
                                                    .fds = {-1, out.get(), err.get()},
                                                    .inherit_environment = true,
                                                    .directory = options.directory,
                                                    .variables = variables}));
  const UniqueFd ended(syscall(SYS_pidfd_open, process.pid(), 0));
  RETURN_IF_ERROR(Check(ended.get(), "cannot wait for ", name));
  pollfd entry = {.fd = ended.get(), .events = POLLIN};
  if (TEMP_FAILURE_RETRY(poll(&entry, 1, absl::ToInt64Milliseconds(options.patience))) <= 0) {
    kill(-process.pid(), SIGKILL);
  }
  Output output = {.succeeded = process.Wait() == 0};
  ASSIGN_OR_RETURN(output.out, ReadFile(FdPath(out.get()), kMaxOutputBytes));
  ASSIGN_OR_RETURN(output.err, ReadFile(FdPath(err.get()), kMaxOutputBytes));
  return output;
}

absl::StatusOr<std::string> UserTools::Ask(const std::vector<std::string>& argv,
                                           const std::vector<std::string>& variables) const {
  ASSIGN_OR_RETURN(Output output, Run(argv, {.variables = variables}));
  if (output.succeeded) return std::move(output.out);
  return absl::FailedPreconditionError(absl::StrCat(
      "`", absl::StrJoin(argv, " "), "` failed, or took over a minute. Run it in / to see why."));
}

}  // namespace spawnd::cli
