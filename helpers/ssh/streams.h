#pragma once

#include <poll.h>

#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "base/daemon/event.h"
#include "base/ipc/socket.h"

// Reading and writing a session's streams. Most waits need no deadline: the broker has one, and
// ends this process when it passes.
namespace spawnd::remote {

absl::Status SessionEnded();

// Waits until one of `fds` is ready, or returns DeadlineExceeded.
absl::Status Await(std::span<pollfd> fds, absl::Time deadline = absl::InfiniteFuture());

// The rest of the next line on `fd` that has `tag` and a space. It reads nothing past that line,
// and gives up when `stop` is ready and `fd` is not.
absl::StatusOr<std::string> ReadTagged(int fd, const std::string& tag, pollfd stop,
                                       absl::Time deadline = absl::InfiniteFuture());

// What is waiting on `fd`, up to `limit` bytes.
std::string ReadWaiting(int fd, size_t limit);

// `fd` is non-blocking. It gives up when `stop` is ready.
absl::Status WriteTo(int fd, absl::string_view bytes, pollfd stop);

}  // namespace spawnd::remote
