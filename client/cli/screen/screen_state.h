#pragma once

#include <set>
#include <string>

#include "absl/strings/string_view.h"
#include "client/cli/screen/escapes.h"

namespace spawnd::cli {

// Follows what a program's output does to the modes of a terminal.
class ScreenState {
 public:
  void Feed(absl::string_view output);

  // Whether the program draws the screen itself, so that a line from anyone else would spoil it.
  bool full_screen() const;

  // What to send so that the terminal is as a shell expects it, with the cursor on a free line. It
  // undoes only what was done, and this object then knows that it was.
  std::string Restore();

 private:
  // Each of the two screens has its own.
  struct KittyKeyboard {
    int pushed = 0;
    bool set = false;  // The flags below all that were pushed have been changed.

    bool changed() const { return pushed > 0 || set; }
    std::string Undo() const;
  };

  void Text(absl::string_view text);
  void Escape(const Token& token);
  void Control(const Token& token);
  void Kitty(char action, int number);
  void SetMode(int mode, bool on);

  EscapeParser parser_;
  // All of this is reset by ESC c.
  struct {
    std::set<int> changed;  // The private modes that differ from their defaults.
    int alternate = 0;      // The mode that chose the alternate screen.
    KittyKeyboard kitty[2];
    bool other_keys = false;  // xterm's modifyOtherKeys.
    bool keypad = false;
    bool insert = false;
    bool margins = false;
    bool attributes = false;
    bool cursor_shape = false;
    bool character_set = false;
    bool shifted = false;  // To the second character set.
    // On the main screen, since the last line feed:
    bool placed = false;  // The cursor was sent to a row.
    bool in_line = false;
  } now_;
};

}  // namespace spawnd::cli
