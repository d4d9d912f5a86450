#pragma once

#include <termios.h>

#include <optional>

#include "spawnd/client.h"

// The terminal that spawnctl itself runs on, if any.
namespace spawnd::cli {

// No event says that a running job has been brought to the foreground, so it is polled for.
inline constexpr int kForegroundPollMs = 50;

// Whether `fd` is the controlling terminal, and another job has it.
bool InBackground(int fd);

// Whether `fd` was a terminal, and has been hung up.
bool HungUp(int fd);

// Its size, or the default one.
Terminal UserTerminalSize();

// Raw mode on standard input. It never touches a terminal that another job has.
class RawMode {
 public:
  // Returns false if it must be tried again, because this job is in the background.
  bool Enter();
  void Leave();

 private:
  std::optional<termios> saved_;
};

}  // namespace spawnd::cli
