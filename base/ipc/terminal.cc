#include "base/ipc/terminal.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <termios.h>

#include "base/status.h"

namespace spawnd {

absl::StatusOr<std::pair<UniqueFd, UniqueFd>> OpenTerminal(uint16_t rows, uint16_t columns) {
  constexpr int kFlags = O_RDWR | O_NOCTTY | O_CLOEXEC;
  constexpr char kFailure[] = "cannot set up the terminal";
  UniqueFd master(open("/dev/ptmx", kFlags));
  RETURN_IF_ERROR(Check(master.get(), "cannot open a terminal"));
  const int locked = 0;
  RETURN_IF_ERROR(Check(ioctl(master.get(), TIOCSPTLCK, &locked), kFailure));
  UniqueFd slave(ioctl(master.get(), TIOCGPTPEER, kFlags));
  RETURN_IF_ERROR(Check(slave.get(), kFailure));

  const winsize window = {rows, columns};
  RETURN_IF_ERROR(Check(ioctl(slave.get(), TIOCSWINSZ, &window), kFailure));
  termios modes = {};
  RETURN_IF_ERROR(Check(tcgetattr(slave.get(), &modes), kFailure));
  modes.c_iflag |= IUTF8;
  RETURN_IF_ERROR(Check(tcsetattr(slave.get(), TCSANOW, &modes), kFailure));
  return std::pair(std::move(slave), std::move(master));
}

}  // namespace spawnd
