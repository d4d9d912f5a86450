#pragma once

#include <termios.h>

#include <optional>

#include "client/cli/run/user_terminal.h"

namespace spawnd::cli {

// The modes of the user's terminal during `attach`. It never touches one that another job has.
class Keyboard {
 public:
  // For a worker with a terminal, keys are raw. For another they come in lines, and Ctrl-] ends
  // one. Returns false if it must be tried again, because this job is in the background.
  bool Enter(bool raw);
  void Leave();

  // In line mode: whether the next key should come without waiting for its line to end.
  void ExpectOneKey(bool one);

 private:
  RawMode raw_mode_;
  std::optional<termios> saved_;  // In line mode.
  bool one_key_ = false;
};

}  // namespace spawnd::cli
