#pragma once

#include <termios.h>

#include <string>

namespace spawnd {

// What to type at the terminal `master` so that its reader sees the end of input. In the middle of
// a line, the first end-of-file character only delivers that line.
inline std::string EndOfInputKeys(int master, bool in_line) {
  termios modes;
  if (tcgetattr(master, &modes) != 0) return "";
  std::string keys(in_line ? 2 : 1, modes.c_cc[VEOF]);
  return keys;
}

}  // namespace spawnd
