#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace spawnd::cli {

// One piece of what a terminal is sent.
struct Token {
  enum class Kind {
    kText,     // With its control characters.
    kEscape,   // ESC, `body`, `command`.
    kControl,  // ESC [, `body`, `command`.
  };

  Kind kind;
  absl::string_view body;
  char command = 0;
};

// The numbers between the semicolons of `text`. Each is its leading digits, or 0.
std::vector<int> Parameters(absl::string_view text);

// Splits a stream into tokens, wherever its pieces end. It leaves out strings, such as a window's
// title, and sequences too long to mean anything.
class EscapeParser {
 public:
  void Feed(absl::string_view bytes, const std::function<void(const Token&)>& take);

  // Whether the terminal is waiting for the rest of a sequence.
  bool in_sequence() const { return state_ != State::kText; }

 private:
  enum class State { kText, kEscape, kControl, kString };

  void Step(char byte, const std::function<void(const Token&)>& take);

  State state_ = State::kText;
  std::string body_;
};

}  // namespace spawnd::cli
