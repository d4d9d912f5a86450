#include "client/cpp/connect.h"

#include <sys/socket.h>
#include <sys/un.h>

#include "base/daemon/event.h"
#include "base/ipc/socket.h"
#include "base/status.h"

namespace spawnd::client {
namespace {

// Blocks in the kernel's queue. Trying again later would lose every place to a flood that blocks.
absl::StatusOr<UniqueFd> ConnectInTurn(const std::string& path, absl::Duration patience) {
  sockaddr_un address = {.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof(address.sun_path) - 1);
  UniqueFd fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  RETURN_IF_ERROR(Check(fd.get(), "cannot create a socket"));
  const absl::Time deadline = MonotonicNow() + patience;
  // The floor is there because a timeout of zero means none.
  for (absl::Duration left = patience; left > absl::Milliseconds(1);
       left = deadline - MonotonicNow()) {
    const timeval timeout = absl::ToTimeval(left);
    RETURN_IF_ERROR(Check(setsockopt(fd.get(), SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout)),
                          "cannot set a socket's timeout"));
    if (connect(fd.get(), reinterpret_cast<sockaddr*>(&address), sizeof(address)) == 0) return fd;
    if (errno != EINTR && errno != EAGAIN) return ErrnoError("cannot connect to ", path);
  }
  return absl::UnavailableError(
      absl::StrCat("the broker at ", path, " had no room for a connection in ",
                   absl::ToDoubleSeconds(patience), " s. It is stopped or flooded; see its log."));
}

}  // namespace

absl::StatusOr<UniqueFd> ConnectToBroker(const std::string& path, absl::Duration patience,
                                         bool* refused) {
  absl::StatusOr<UniqueFd> fd = ConnectUnix(path, SOCK_NONBLOCK);
  if (absl::IsInvalidArgument(fd.status())) return fd;
  if (!fd.ok() && errno == EAGAIN) fd = ConnectInTurn(path, patience);
  if (fd.ok()) return fd;
  if (refused != nullptr) *refused = errno == ECONNREFUSED;
  const bool absent = errno == ECONNREFUSED || errno == ENOENT;
  return absl::UnavailableError(
      absl::StrCat(fd.status().message(),
                   absent ? ". Start spawnd, or name the socket of a running broker." : ""));
}

}  // namespace spawnd::client
