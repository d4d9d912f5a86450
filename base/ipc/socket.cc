#include "base/ipc/socket.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/status.h"

namespace spawnd {
namespace {

using Attach = int (*)(int, const sockaddr*, socklen_t);

absl::StatusOr<UniqueFd> SocketAt(const std::string& path, int flags, Attach attach,
                                  const char* failure) {
  sockaddr_un address = {.sun_family = AF_UNIX};
  // A NUL would name an abstract socket.
  if (path.empty() || path.size() >= sizeof(address.sun_path) ||
      path.find('\0') != std::string::npos) {
    return absl::InvalidArgumentError(absl::StrCat(failure, path, ": a socket's path takes 1 to ",
                                                   sizeof(address.sun_path) - 1, " bytes"));
  }
  path.copy(address.sun_path, path.size());
  UniqueFd fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | flags, 0));
  RETURN_IF_ERROR(Check(fd.get(), failure, path));
  const auto* generic = reinterpret_cast<const sockaddr*>(&address);
  RETURN_IF_ERROR(
      Check(TEMP_FAILURE_RETRY(attach(fd.get(), generic, sizeof(address))), failure, path));
  return fd;
}

}  // namespace

absl::StatusOr<std::pair<UniqueFd, UniqueFd>> SocketPair() {
  int fds[2];
  RETURN_IF_ERROR(Check(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds),
                        "cannot create a socket pair"));
  return std::pair(UniqueFd(fds[0]), UniqueFd(fds[1]));
}

absl::StatusOr<std::pair<UniqueFd, UniqueFd>> MakePipe() {
  int fds[2];
  RETURN_IF_ERROR(Check(pipe2(fds, O_CLOEXEC), "cannot create a pipe"));
  return std::pair(UniqueFd(fds[0]), UniqueFd(fds[1]));
}

absl::StatusOr<UniqueFd> ConnectUnix(const std::string& path, int flags) {
  return SocketAt(path, flags, connect, "cannot connect to ");
}

absl::StatusOr<UniqueFd> ListenUnix(const std::string& path) {
  ASSIGN_OR_RETURN(UniqueFd fd, SocketAt(path, SOCK_NONBLOCK, bind, "cannot listen on "));
  RETURN_IF_ERROR(Check(listen(fd.get(), SOMAXCONN), "cannot listen on ", path));
  return fd;
}

bool IsReady(pollfd fd) { return TEMP_FAILURE_RETRY(poll(&fd, 1, 0)) > 0; }

absl::StatusOr<ucred> PeerCredentials(int socket) {
  ucred peer;
  socklen_t size = sizeof(peer);
  RETURN_IF_ERROR(Check(getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size),
                        "cannot identify a connection's peer"));
  return peer;
}

absl::Status SetNonBlocking(int fd, bool non_blocking) {
  const int flags = fcntl(fd, F_GETFL);
  RETURN_IF_ERROR(Check(flags, "cannot read a descriptor's flags"));
  return Check(fcntl(fd, F_SETFL, non_blocking ? flags | O_NONBLOCK : flags & ~O_NONBLOCK),
               "cannot set a descriptor's flags");
}

}  // namespace spawnd
