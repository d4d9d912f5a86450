#include "client/cli/detached/keyboard.h"

#include <unistd.h>

#include "client/cli/screen/detach_keys.h"

namespace spawnd::cli {
namespace {

void SetLineMode(termios modes, bool one_key) {
  modes.c_cc[VEOL] = kDetachPrefix;
  if (one_key) {
    modes.c_lflag &= ~ICANON;
    modes.c_cc[VMIN] = 1;
  }
  tcsetattr(STDIN_FILENO, TCSANOW, &modes);
}

}  // namespace

bool Keyboard::Enter(bool raw) {
  if (raw) return raw_mode_.Enter();
  if (InBackground(STDIN_FILENO)) return false;
  if (termios modes; !saved_ && tcgetattr(STDIN_FILENO, &modes) == 0) saved_ = modes;
  if (saved_) SetLineMode(*saved_, one_key_);
  return true;
}

void Keyboard::Leave() {
  raw_mode_.Leave();
  if (saved_ && !InBackground(STDIN_FILENO)) tcsetattr(STDIN_FILENO, TCSANOW, &*saved_);
  saved_.reset();
}

void Keyboard::ExpectOneKey(bool one) {
  if (saved_ && one != one_key_) SetLineMode(*saved_, one);
  one_key_ = one;
}

}  // namespace spawnd::cli
