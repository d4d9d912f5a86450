#include "broker/accept/listener.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <systemd/sd-daemon.h>

#include "absl/cleanup/cleanup.h"
#include "base/files.h"
#include "base/ipc/socket.h"
#include "base/paths.h"
#include "base/status.h"

namespace spawnd::broker {
namespace {

// In LISTEN_FDNAMES: a broker made this socket, so a broker is to remove it.
constexpr char kMadeByBroker[] = "made-by-spawnd";

// Removes what a killed broker left, and nothing else.
absl::Status RemoveStaleSocket(const std::string& path) {
  struct stat info;
  if (lstat(path.c_str(), &info) != 0) return absl::OkStatus();
  if (!S_ISSOCK(info.st_mode))
    return absl::AlreadyExistsError(path + " exists and is not a socket");
  if (ConnectUnix(path, SOCK_NONBLOCK).ok() || errno != ECONNREFUSED) {
    return absl::AlreadyExistsError("another broker is already listening on " + path);
  }
  return Check(unlink(path.c_str()), "cannot remove the stale socket ", path);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Listener>> Listener::Open(const std::string& path, bool system) {
  auto listener = std::make_unique<Listener>();
  const bool ours = absl::NullSafeStringView(getenv("LISTEN_FDNAMES")) == kMadeByBroker;
  if (const int passed = sd_listen_fds(/*unset_environment=*/1); passed != 0) {
    RETURN_IF_ERROR(listener->Adopt(passed));
    if (ours) listener->created_ = policy::LocalHost().Resolve(listener->path_).id;
  } else if (const absl::Status made = listener->Create(path, system); !made.ok()) {
    return absl::Status(made.code(),
                        absl::StrCat(made.message(), ". Name another path with --socket."));
  }
  return listener;
}

Listener::~Listener() {
  if (IsStillOurs()) unlink(path_.c_str());
}

void Listener::SetShared(bool shared) const {
  if (IsStillOurs()) chmod(path_.c_str(), shared ? 0666 : 0600);
}

absl::Status Listener::PassOn() const {
  setenv("LISTEN_PID", absl::StrCat(getpid()).c_str(), 1);
  setenv("LISTEN_FDS", "1", 1);
  setenv("LISTEN_FDNAMES", IsStillOurs() ? kMadeByBroker : "unknown", 1);
  RETURN_IF_ERROR(Check(dup2(fd(), SD_LISTEN_FDS_START), "cannot pass the socket on"));
  return Check(fcntl(SD_LISTEN_FDS_START, F_SETFD, 0), "cannot pass the socket on");
}

bool Listener::IsStillOurs() const {
  return created_ && policy::LocalHost().Resolve(path_).id == *created_;
}

absl::Status Listener::Adopt(int count) {
  fd_.Reset(SD_LISTEN_FDS_START);
  sockaddr_un address = {};
  socklen_t size = sizeof(address) - 1;
  if (count != 1 || sd_is_socket_unix(fd(), SOCK_STREAM, /*listening=*/1, nullptr, 0) <= 0 ||
      getsockname(fd(), reinterpret_cast<sockaddr*>(&address), &size) != 0 ||
      address.sun_path[0] != '/') {
    return absl::InvalidArgumentError(
        "socket activation must pass one listening Unix stream socket with an absolute path. Give "
        "the socket unit one ListenStream= and Accept=no.");
  }
  path_ = address.sun_path;
  activated_ = true;
  return SetNonBlocking(fd(), true);
}

absl::Status Listener::Create(const std::string& path, bool system) {
  path_ = path;
  const mode_t mask = umask(0);
  const absl::Cleanup restore = [mask] { umask(mask); };
  RETURN_IF_ERROR(MakeDirectories(Dirname(path), system ? 0755 : 0700));
  // Two brokers that start at once must not remove each other's socket.
  const UniqueFd directory(open(Dirname(path).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  RETURN_IF_ERROR(Check(directory.get(), "cannot open ", Dirname(path)));
  constexpr int kTries = 100;
  for (int i = 0; i < kTries && flock(directory.get(), LOCK_EX | LOCK_NB) != 0; ++i) usleep(10000);
  RETURN_IF_ERROR(RemoveStaleSocket(path));

  umask(0177);
  ASSIGN_OR_RETURN(fd_, ListenUnix(path));
  created_ = policy::LocalHost().Resolve(path).id;
  return absl::OkStatus();
}

}  // namespace spawnd::broker
