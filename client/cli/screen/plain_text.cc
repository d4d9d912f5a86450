#include "client/cli/screen/plain_text.h"

#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace spawnd::cli {

std::string PlainText::Filter(absl::string_view output) {
  std::string shown = attributes_;
  parser_.Feed(output, [&](const Token& token) {
    if (token.kind == Token::Kind::kText) AddText(token.body, shown);
    if (token.kind == Token::Kind::kControl) AddControl(token, shown);
  });
  if (!attributes_.empty()) shown += "\x1b[m";
  return shown;
}

void PlainText::AddText(absl::string_view text, std::string& shown) {
  for (const char byte : text) {
    const auto code = static_cast<unsigned char>(byte);
    // U+0080 to U+009F are controls too, and one of them means ESC [.
    if (std::exchange(lead_, code == 0xc2) && code >= 0x80 && code < 0xc0) {
      if (code < 0xa0) continue;
      shown += '\xc2';
    }
    if (lead_ || code == 0x7f || (code < ' ' && !absl::StrContains("\b\t\n\r", byte))) continue;
    shown += byte;
    if (byte != '\r') in_line_ = byte != '\n';
  }
}

void PlainText::AddControl(const Token& token, std::string& shown) {
  constexpr size_t kMostAttributeBytes = 256;
  if (token.body.find_first_not_of("0123456789:;") != absl::string_view::npos) return;
  const std::string sequence = absl::StrCat("\x1b[", token.body, std::string(1, token.command));
  if (token.command == 'K' || token.command == 'C' || token.command == 'G') shown += sequence;
  // What was drawn on another row gets a line of its own.
  if (token.command == 'H' && std::exchange(in_line_, false)) shown += "\r\n";
  if (token.command != 'm') return;
  shown += sequence;
  const bool reset = token.body.find_first_not_of('0') == absl::string_view::npos;
  if (reset || attributes_.size() > kMostAttributeBytes) attributes_.clear();
  if (!reset) attributes_ += sequence;
}

}  // namespace spawnd::cli
