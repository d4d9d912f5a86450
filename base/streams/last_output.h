#pragma once

#include <sys/ioctl.h>
#include <unistd.h>

#include <cstddef>

namespace spawnd {

// Once a worker has ended, all that it wrote to `fd` lies within this many more bytes. In a named
// sandbox, what it left running may write for ever.
inline size_t LastOutputBytes(int fd) {
  // A terminal counts only the first of its buffers. Together they hold less than this.
  constexpr size_t kTerminalBytes = 128 << 10;
  int waiting = 0;
  return isatty(fd) == 1 || ioctl(fd, FIONREAD, &waiting) != 0 ? kTerminalBytes : waiting;
}

}  // namespace spawnd
