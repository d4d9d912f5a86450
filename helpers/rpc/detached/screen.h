#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace spawnd::rpc {

// Follows what a program writes to its terminal, far enough to bring another terminal into the same
// modes. It keeps no grid of cells: a full-screen program is asked to draw again, and for any other
// the last lines are written again.
class Screen {
 public:
  // Restore() is never longer.
  static constexpr size_t kMaxBytes = 64 << 10;

  // The bytes may be cut anywhere.
  void Scan(absl::string_view bytes);

  // What to write to a terminal in its usual state, before the program's next bytes. It holds no
  // query, title or clipboard request.
  std::string Restore() const;

 private:
  enum class State { kText, kEscape, kControl, kCommand, kString };
  using Numbers = std::vector<uint32_t>;

  void Step(char c);
  void EndEscape(char last);
  void EndControl(char last);
  void SetMode(uint32_t mode, bool on);
  void SetKeyboard(char kind, const Numbers& numbers);
  void Keep(absl::string_view bytes);

  State state_ = State::kText;
  std::string sequence_;  // What has come of one since its introducer.

  // What a full reset undoes.
  struct Settings {
    // The DEC private modes that differ from their defaults. The order matters for the mouse.
    Numbers changed;
    bool alternate = false;
    bool keypad = false;
    uint32_t cursor_shape = 0;
    uint32_t other_keys = 0;  // xterm's modifyOtherKeys.
    // The stacks of kitty's keyboard flags, for the normal screen and the alternate.
    Numbers keyboard[2] = {{0}, {0}};
    // The last of the normal screen's text, colours and cursor movements.
    std::string tail;
    bool placed = false;  // The tail counts on where the top of the screen is.
  };
  Settings now_;
};

}  // namespace spawnd::rpc
