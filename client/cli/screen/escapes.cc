#include "client/cli/screen/escapes.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"

namespace spawnd::cli {
namespace {

constexpr char kEscape = '\x1b';
constexpr char kCancel = '\x18';
constexpr char kSubstitute = '\x1a';
constexpr size_t kLongestBody = 128;

}  // namespace

std::vector<int> Parameters(absl::string_view text) {
  constexpr int kLargest = 10'000'000;
  std::vector<int> numbers;
  for (const absl::string_view part : absl::StrSplit(text, ';')) {
    int& number = numbers.emplace_back(0);
    for (const char digit : part) {
      if (!absl::ascii_isdigit(digit)) break;
      number = std::min(number * 10 + (digit - '0'), kLargest);
    }
  }
  return numbers;
}

void EscapeParser::Feed(absl::string_view bytes, const std::function<void(const Token&)>& take) {
  while (!bytes.empty()) {
    if (state_ == State::kText && bytes[0] != kEscape) {
      const absl::string_view text = bytes.substr(0, bytes.find(kEscape));
      take({Token::Kind::kText, text});
      bytes.remove_prefix(text.size());
    } else {
      Step(bytes[0], take);
      bytes.remove_prefix(1);
    }
  }
}

void EscapeParser::Step(char byte, const std::function<void(const Token&)>& take) {
  const auto code = static_cast<unsigned char>(byte);
  if (byte == kEscape) {
    state_ = State::kEscape;
    body_.clear();
  } else if (byte == kCancel || byte == kSubstitute) {
    state_ = State::kText;
  } else if (state_ == State::kString) {
    if (byte == '\a') state_ = State::kText;
  } else if (code < ' ') {
    take({Token::Kind::kText, {&byte, 1}});  // A terminal obeys it, and goes on with the sequence.
  } else if (code < (state_ == State::kControl ? '@' : '0')) {
    if (body_.size() <= kLongestBody) body_ += byte;
  } else if (state_ == State::kEscape && body_.empty() && absl::StrContains("[]PX^_", byte)) {
    state_ = byte == '[' ? State::kControl : State::kString;
  } else {
    const Token::Kind kind =
        state_ == State::kControl ? Token::Kind::kControl : Token::Kind::kEscape;
    state_ = State::kText;
    if (body_.size() <= kLongestBody) take({kind, body_, byte});
  }
}

}  // namespace spawnd::cli
