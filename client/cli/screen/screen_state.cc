#include "client/cli/screen/screen_state.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace spawnd::cli {
namespace {

struct PrivateMode {
  int number;
  bool on_by_default;
  bool means_full_screen;
};

constexpr PrivateMode kPrivateModes[] = {
    {1, false, true},     // Application cursor keys.
    {5, false, false},    // Reverse video.
    {6, false, true},     // Rows count from the margin.
    {7, true, false},     // Lines wrap.
    {9, false, true},     // Mouse reports.
    {25, true, true},     // The cursor is visible.
    {66, false, true},    // Application keypad.
    {69, false, true},    // Left and right margins.
    {1000, false, true},  // Mouse reports, to 1003.
    {1001, false, true},  {1002, false, true},  {1003, false, true},
    {1004, false, true},   // Focus reports.
    {1005, false, false},  // Encodings of the mouse and its wheel, to 1016.
    {1006, false, false}, {1007, false, false}, {1015, false, false},
    {1016, false, false}, {2004, false, false},  // Bracketed paste, which shells use too.
    {2026, false, true},                         // Drawing is held back.
    {2031, false, false},                        // Reports of the colour scheme.
    {2048, false, false},                        // Reports of the size.
};

constexpr int kDeepestKittyStack = 1024;

}  // namespace

std::string ScreenState::KittyKeyboard::Undo() const {
  return absl::StrCat(pushed > 0 ? absl::StrCat("\x1b[<", pushed, "u") : "",
                      set ? "\x1b[=0;1u" : "");
}

void ScreenState::Feed(absl::string_view output) {
  parser_.Feed(output, [this](const Token& token) {
    if (token.kind == Token::Kind::kText) Text(token.body);
    if (token.kind == Token::Kind::kEscape) Escape(token);
    if (token.kind == Token::Kind::kControl) Control(token);
  });
}

void ScreenState::Text(absl::string_view text) {
  if (absl::StrContains(text, '\x0e') || now_.shifted) {
    const size_t shift = text.find_last_of("\x0e\x0f");
    if (shift != absl::string_view::npos) now_.shifted = text[shift] == '\x0e';
  }
  if (now_.alternate != 0) return;
  if (absl::StrContains(text, '\n')) now_.placed = now_.in_line = false;
  const size_t last = text.find_last_not_of("\r\a\x0f");
  if (last != absl::string_view::npos) now_.in_line = text[last] != '\n';
}

void ScreenState::Escape(const Token& token) {
  if (token.body == "(") now_.character_set = token.command != 'B';
  if (!token.body.empty()) return;
  if (token.command == '=' || token.command == '>') now_.keypad = token.command == '=';
  if (token.command == 'c') now_ = {};
}

void ScreenState::Control(const Token& token) {
  const char lead = !token.body.empty() && token.body[0] >= '<' ? token.body[0] : '\0';
  const std::vector<int> numbers = Parameters(token.body.substr(lead != 0 ? 1 : 0));
  const bool sets = token.command == 'h' || token.command == 'l';
  if (token.command == 'q' && absl::EndsWith(token.body, " ")) now_.cursor_shape = numbers[0] != 0;
  if (!token.body.empty() && token.body.back() < '0') return;

  if (lead == '?' && sets) {
    for (const int mode : numbers) SetMode(mode, token.command == 'h');
  } else if (lead != 0 && token.command == 'u') {
    Kitty(lead, numbers[0]);
  } else if (lead == '>' && token.command == 'm' && numbers[0] == 4) {
    now_.other_keys = numbers.size() > 1 && numbers[1] != 0;
  }
  if (lead != 0) return;
  if (sets && absl::c_linear_search(numbers, 4)) now_.insert = token.command == 'h';
  if (token.command == 'm') now_.attributes = numbers.size() > 1 || numbers[0] != 0;
  if (token.command == 'r') now_.margins = !token.body.empty();
  if (now_.alternate == 0 && absl::StrContains("Hfd", token.command)) now_.placed = true;
}

void ScreenState::Kitty(char action, int number) {
  KittyKeyboard& keyboard = now_.kitty[now_.alternate != 0 ? 1 : 0];
  if (action == '>') keyboard.pushed = std::min(keyboard.pushed + 1, kDeepestKittyStack);
  if (action == '<') keyboard.pushed = std::max(keyboard.pushed - std::max(number, 1), 0);
  if (action == '=' && keyboard.pushed == 0) keyboard.set = number != 0;
}

void ScreenState::SetMode(int mode, bool on) {
  if (mode == 47 || mode == 1047 || mode == 1049) now_.alternate = on ? mode : 0;
  for (const PrivateMode& known : kPrivateModes) {
    if (known.number != mode) continue;
    if (on == known.on_by_default) {
      now_.changed.erase(mode);
    } else {
      now_.changed.insert(mode);
    }
  }
}

bool ScreenState::full_screen() const {
  const auto tells = [this](const PrivateMode& mode) {
    return mode.means_full_screen && now_.changed.contains(mode.number);
  };
  return now_.alternate != 0 || now_.placed || now_.keypad || now_.other_keys ||
         now_.kitty[0].changed() || absl::c_any_of(kPrivateModes, tells);
}

std::string ScreenState::Restore() {
  std::string text = parser_.in_sequence() ? "\x18" : "";
  if (now_.alternate != 0)
    absl::StrAppend(&text, now_.kitty[1].Undo(), "\x1b[?", now_.alternate, "l");
  text += now_.kitty[0].Undo();
  for (const PrivateMode& mode : kPrivateModes) {
    if (!now_.changed.contains(mode.number)) continue;
    absl::StrAppend(&text, "\x1b[?", mode.number, mode.on_by_default ? "h" : "l");
  }
  if (now_.other_keys) text += "\x1b[>4;0m";
  if (now_.keypad) text += "\x1b>";
  if (now_.insert) text += "\x1b[4l";
  // Clearing the margins moves the cursor, so it is saved. Restoring it brings back attributes.
  if (now_.margins) text += "\0337\x1b[r\0338";
  if (now_.attributes) text += "\x1b[m";
  if (now_.cursor_shape) text += "\x1b[0 q";
  if (now_.character_set) text += "\x1b(B";
  if (now_.shifted) text += "\x0f";
  if (now_.placed) text += "\x1b[999B";
  if (now_.placed || now_.in_line) text += "\r\n";
  parser_ = {};
  now_ = {};
  return text;
}

}  // namespace spawnd::cli
