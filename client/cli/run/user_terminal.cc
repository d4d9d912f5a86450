#include "client/cli/run/user_terminal.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cerrno>

namespace spawnd::cli {

bool InBackground(int fd) {
  const pid_t foreground = tcgetpgrp(fd);
  return foreground > 0 && foreground != getpgrp();
}

bool HungUp(int fd) {
  termios modes;
  return tcgetattr(fd, &modes) != 0 && errno == EIO;
}

Terminal UserTerminalSize() {
  for (const int fd : {STDOUT_FILENO, STDIN_FILENO, STDERR_FILENO}) {
    winsize size;
    if (ioctl(fd, TIOCGWINSZ, &size) == 0 && size.ws_row > 0 && size.ws_col > 0) {
      return {.rows = size.ws_row, .columns = size.ws_col};
    }
  }
  return {};
}

bool RawMode::Enter() {
  if (InBackground(STDIN_FILENO)) return false;
  termios modes;
  if (tcgetattr(STDIN_FILENO, &modes) != 0) return true;
  if (!saved_) saved_ = modes;
  cfmakeraw(&modes);
  // In a pipeline, other programs write to the terminal, and still need its newlines translated.
  if (isatty(STDOUT_FILENO) != 1) modes.c_oflag = saved_->c_oflag;
  tcsetattr(STDIN_FILENO, TCSANOW, &modes);
  return true;
}

void RawMode::Leave() {
  if (saved_ && !InBackground(STDIN_FILENO)) tcsetattr(STDIN_FILENO, TCSANOW, &*saved_);
  saved_.reset();
}

}  // namespace spawnd::cli
