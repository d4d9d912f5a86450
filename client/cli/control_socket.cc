#include "client/cli/control_socket.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include <csignal>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "base/files.h"
#include "base/ipc/socket.h"
#include "base/paths.h"
#include "base/places.h"
#include "base/status.h"
#include "base/text.h"

namespace spawnd::cli {
namespace {

// "" if there is no state directory.
std::string ControlDirectory(const std::string& state_dir) {
  const std::string state =
      state_dir.empty() ? UserPlaces().state_dir : AbsolutePath(state_dir).value_or("");
  return state.empty() ? "" : JoinPath(state, "brokers");
}

std::string HostPrefix() {
  utsname machine = {};
  uname(&machine);
  return absl::StrCat(machine.nodename, ".");
}

// The spawnctl that made the socket at `path`, or 0 if that was on another machine.
pid_t MakerOf(const std::string& path) {
  const std::string name = Basename(path);
  absl::string_view rest = name;
  pid_t pid = 0;
  const bool here = absl::ConsumePrefix(&rest, HostPrefix()) &&
                    absl::SimpleAtoi(rest.substr(0, rest.rfind('.')), &pid);
  return here ? std::max(pid, 0) : 0;
}

}  // namespace

absl::StatusOr<ControlSocket> ListenForControl(const std::string& state_dir) {
  const std::string folder = ControlDirectory(state_dir);
  ControlSocket control;
  struct stat info;
  if (folder.empty() || !MakeDirectories(Dirname(folder), 0700).ok() ||
      stat(Dirname(folder).c_str(), &info) != 0 || info.st_uid != geteuid() ||
      (info.st_mode & S_IWOTH) != 0) {
    return control;
  }
  RETURN_IF_ERROR(MakeDirectories(folder, 0700));
  const UniqueFd directory(open(folder.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  RETURN_IF_ERROR(Check(directory.get(), "cannot open ", folder));
  ASSIGN_OR_RETURN(const std::vector<std::string> names, ListDirectory(directory.get()));
  for (const std::string& name : names) {
    // To dial them all would wake every other broker at each start.
    if (const pid_t maker = MakerOf(name); maker != 0 && kill(maker, 0) != 0) {
      DialControl(JoinPath(folder, name)).IgnoreError();
    }
  }
  const std::string suffix = "." + RandomHex(8);
  // The real path may be too long for a socket's address.
  const std::string draft = JoinPath(FdPath(directory.get()), suffix);
  ASSIGN_OR_RETURN(control.listener, ListenUnix(draft));
  // It gets its name only now, because one that does not listen is taken for stale.
  control.path = JoinPath(folder, absl::StrCat(HostPrefix(), getpid(), suffix));
  if (rename(draft.c_str(), control.path.c_str()) == 0) return control;
  absl::Status failure = ErrnoError("cannot create ", control.path);
  unlink(draft.c_str());
  return failure;
}

absl::StatusOr<std::vector<std::string>> ControlSockets(const std::string& state_dir) {
  std::vector<std::string> paths;
  const std::string folder = ControlDirectory(state_dir);
  const UniqueFd directory(open(folder.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  // No broker of this user's can have registered there.
  if (!directory.valid() && (errno == ENOENT || errno == ENOTDIR || errno == EACCES)) return paths;
  struct stat info;
  RETURN_IF_ERROR(Check(directory.get(), "cannot open ", folder));
  RETURN_IF_ERROR(Check(fstat(directory.get(), &info), "cannot examine ", folder));
  if (info.st_uid != geteuid()) return paths;
  ASSIGN_OR_RETURN(const std::vector<std::string> names, ListDirectory(directory.get()));
  for (const std::string& name : names) {
    if (!name.starts_with('.')) paths.push_back(JoinPath(folder, name));
  }
  return paths;
}

absl::StatusOr<UniqueFd> DialControl(const std::string& path) {
  const UniqueFd file(open(path.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
  struct stat info;
  RETURN_IF_ERROR(Check(file.get(), "cannot open it"));
  RETURN_IF_ERROR(Check(fstat(file.get(), &info), "cannot examine it"));
  if (!S_ISSOCK(info.st_mode)) return absl::NotFoundError("it is not a socket");
  absl::StatusOr<UniqueFd> connection = ConnectUnix(FdPath(file.get()), SOCK_NONBLOCK);
  if (connection.ok() || errno != ECONNREFUSED) return connection;
  // In a shared home, the socket of another machine's broker refuses too.
  if (MakerOf(path) != 0) unlink(path.c_str());
  return absl::NotFoundError("its broker has ended");
}

}  // namespace spawnd::cli
