#include "helpers/rpc/detached/screen.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace spawnd::rpc {
namespace {

constexpr char kEscape = '\x1b';
constexpr char kCsi[] = "\x1b[";
constexpr char kClear[] = "\x1b[H\x1b[2J";
// A longer sequence is left out.
constexpr size_t kMaxSequenceBytes = 128;
// At this size the tail loses its older half.
constexpr size_t kMaxTailBytes = Screen::kMaxBytes - 2048;
constexpr size_t kMaxKeyboardDepth = 16;

constexpr uint32_t kCursorKeys = 1;
constexpr uint32_t kWrapping = 7;
constexpr uint32_t kCursorShown = 25;
constexpr uint32_t kKeypad = 66;
constexpr uint32_t kAlternateScreens[] = {47, 1047, 1049};
// A terminal is in at most one of these.
constexpr uint32_t kMouseModes[] = {9, 1000, 1002, 1003};
// With focus events, the mouse's encodings, scrolling as keys, bracketed paste, and word of a new
// palette or size.
constexpr uint32_t kOtherModes[] = {kCursorKeys, kWrapping, kCursorShown, 1004, 1005, 1006,
                                    1007,        1015,      1016,         2004, 2031, 2048};

bool IsOnByDefault(uint32_t mode) { return mode == kWrapping || mode == kCursorShown; }
bool IsMouseMode(uint32_t mode) { return absl::c_linear_search(kMouseModes, mode); }
bool IsOneOf(char c, absl::string_view set) { return absl::StrContains(set, c); }

// One that is left out or malformed reads as 0.
std::vector<uint32_t> NumbersOf(absl::string_view text) {
  std::vector<uint32_t> numbers;
  for (const absl::string_view word : absl::StrSplit(text, ';')) {
    uint32_t number = 0;
    numbers.push_back(absl::SimpleAtoi(word, &number) ? number : 0);
  }
  return numbers;
}

// How many bytes at the front are ASCII that is safe to write again.
size_t PlainBytes(absl::string_view bytes) {
  const char* const end = bytes.data() + bytes.size();
  const char* at = bytes.data();
  while (at != end && ((*at >= ' ' && *at <= '~') || *at == '\r' || *at == '\n')) ++at;
  return at - bytes.data();
}

std::string KeyboardSequences(const std::vector<uint32_t>& stack) {
  std::string text = stack[0] == 0 ? "" : absl::StrCat(kCsi, "=", stack[0], "u");
  for (size_t i = 1; i < stack.size(); ++i) absl::StrAppend(&text, kCsi, ">", stack[i], "u");
  return text;
}

}  // namespace

void Screen::Scan(absl::string_view bytes) {
  while (!bytes.empty()) {
    const size_t plain = state_ == State::kText ? PlainBytes(bytes) : 0;
    plain != 0 ? Keep(bytes.substr(0, plain)) : Step(bytes[0]);
    bytes.remove_prefix(std::max<size_t>(plain, 1));
  }
}

// As a VT500 divides its input.
void Screen::Step(char c) {
  const auto byte = static_cast<uint8_t>(c);
  if (c == kEscape || c == '\x18' || c == '\x1a') {
    state_ = c == kEscape ? State::kEscape : State::kText;
    sequence_.clear();
  } else if (state_ == State::kCommand || state_ == State::kString) {
    if (c == '\a' && state_ == State::kCommand) state_ = State::kText;
  } else if (byte < ' ' || byte == 0x7f) {
    // Not the bell, nor ENQ, which is a query.
    if (IsOneOf(c, "\b\t\n\v\f\r\x0e\x0f")) Keep({&c, 1});
  } else if (state_ == State::kText || byte > 0x7f) {
    state_ = State::kText;
    // U+0080 to U+009F are controls, and can begin a query.
    if (byte >= 0x80 && byte < 0xa0 && !now_.alternate && now_.tail.ends_with('\xc2')) {
      now_.tail.pop_back();
    } else {
      Keep({&c, 1});
    }
  } else if (c < (state_ == State::kEscape ? '0' : '@')) {
    if (sequence_.size() < kMaxSequenceBytes) sequence_ += c;
  } else if (std::exchange(state_, State::kText) == State::kEscape) {
    EndEscape(c);
  } else if (sequence_.size() < kMaxSequenceBytes) {
    EndControl(c);
  }
}

void Screen::EndEscape(char last) {
  if (!sequence_.empty()) {
    // The character sets for drawing lines.
    const bool is_set = (sequence_ == "(" || sequence_ == ")") && IsOneOf(last, "0B");
    if (is_set) Keep("\x1b" + sequence_ + last);
  } else if (last == '[') {
    state_ = State::kControl;
  } else if (last == ']') {
    state_ = State::kCommand;
  } else if (IsOneOf(last, "PX^_k")) {
    state_ = State::kString;
  } else if (last == '=' || last == '>') {
    now_.keypad = last == '=';
  } else if (last == 'c') {
    now_ = Settings();
  } else if (IsOneOf(last, "78DEM")) {
    Keep(std::string{kEscape, last});
  }
}

void Screen::EndControl(char last) {
  if (sequence_.find_first_not_of("0123456789;:") == std::string::npos) {
    if (now_.alternate || (last == 'J' && sequence_ == "3")) return;
    if (last == 'J' && sequence_ == "2") {
      now_.tail.clear();
      now_.placed = true;
    } else if (IsOneOf(last, "@ABCDEFGHJKLMPXbdfm")) {
      now_.placed = now_.placed || IsOneOf(last, "Hdf");
      Keep(kCsi + sequence_ + last);
    }
    return;
  }
  const char kind = sequence_[0];
  const Numbers numbers = NumbersOf(absl::string_view(sequence_).substr(1));
  if (kind == '?' && (last == 'h' || last == 'l')) {
    for (const uint32_t mode : numbers) SetMode(mode, last == 'h');
  } else if (last == 'u') {
    SetKeyboard(kind, numbers);
  } else if (kind == '>' && last == 'm' && numbers[0] == 4) {
    now_.other_keys = numbers.size() > 1 ? numbers[1] : 0;
  } else if (last == 'q' && sequence_.ends_with(' ')) {
    now_.cursor_shape = NumbersOf(sequence_)[0];
  } else if (last == 'p' && sequence_ == "!") {
    // A soft reset.
    for (const uint32_t mode : {kCursorKeys, kKeypad, kWrapping, kCursorShown}) {
      SetMode(mode, IsOnByDefault(mode));
    }
  }
}

void Screen::SetMode(uint32_t mode, bool on) {
  if (mode == kKeypad) now_.keypad = on;
  if (absl::c_linear_search(kAlternateScreens, mode)) now_.alternate = on;
  if (!IsMouseMode(mode) && !absl::c_linear_search(kOtherModes, mode)) return;
  std::erase_if(now_.changed, [mode](uint32_t other) {
    return other == mode || (IsMouseMode(mode) && IsMouseMode(other));
  });
  if (on != IsOnByDefault(mode)) now_.changed.push_back(mode);
}

void Screen::SetKeyboard(char kind, const Numbers& numbers) {
  Numbers& stack = now_.keyboard[now_.alternate ? 1 : 0];
  const uint32_t first = numbers[0];
  if (kind == '>') {
    if (stack.size() == kMaxKeyboardDepth) stack.erase(stack.begin());
    stack.push_back(first);
  } else if (kind == '<') {
    stack.resize(stack.size() - std::min<size_t>(stack.size(), std::max(first, 1U)));
    if (stack.empty()) stack.push_back(0);
  } else if (kind == '=') {
    const uint32_t how = numbers.size() > 1 ? numbers[1] : 1;
    stack.back() = how == 2 ? stack.back() | first : how == 3 ? stack.back() & ~first : first;
  }
}

void Screen::Keep(absl::string_view bytes) {
  if (now_.alternate) return;
  std::string& tail = now_.tail;
  while (!bytes.empty()) {
    const absl::string_view part = bytes.substr(0, kMaxTailBytes - tail.size());
    tail.append(part.data(), part.size());
    bytes.remove_prefix(part.size());
    if (tail.size() < kMaxTailBytes) return;
    // From the start of a line or else of a sequence, unless that would leave too little.
    const absl::string_view middle(tail.data() + kMaxTailBytes / 2, kMaxTailBytes / 4);
    const size_t line = middle.find('\n');
    const size_t cut =
        line != middle.npos ? line + 1 : std::min(middle.find(kEscape), middle.size());
    tail.erase(0, kMaxTailBytes / 2 + cut);
  }
}

std::string Screen::Restore() const {
  std::string text = now_.placed ? kClear : "";
  for (const uint32_t mode : now_.changed) {
    absl::StrAppend(&text, kCsi, "?", mode, IsOnByDefault(mode) ? "l" : "h");
  }
  if (now_.keypad) text += "\x1b=";
  if (now_.cursor_shape != 0) absl::StrAppend(&text, kCsi, now_.cursor_shape, " q");
  if (now_.other_keys != 0) absl::StrAppend(&text, kCsi, ">4;", now_.other_keys, "m");
  absl::StrAppend(&text, KeyboardSequences(now_.keyboard[0]), now_.tail);
  if (now_.alternate) {
    absl::StrAppend(&text, kCsi, "?1049h", kClear, KeyboardSequences(now_.keyboard[1]));
  }
  // The program's next bytes end a sequence that it has begun. A string's start is not kept, so the
  // terminal is given one that it ignores.
  switch (state_) {
    case State::kText:
      return text;
    case State::kEscape:
      return text + kEscape + sequence_;
    case State::kControl:
      return text + kCsi + sequence_;
    case State::kCommand:
      return text + "\x1b]65535;";
    case State::kString:
      break;
  }
  return text + "\x1b^";
}

}  // namespace spawnd::rpc
