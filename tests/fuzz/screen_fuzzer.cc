// What spawnd-rpc keeps of a detached worker's output, given that worker's bytes.

#include "absl/strings/match.h"
#include "helpers/rpc/detached/kept_output.h"
#include "helpers/rpc/detached/screen.h"
#include "tests/fuzz/fuzzer.h"

namespace spawnd::fuzz {
namespace {

// Read apart from the scanner: each sequence must be of a form that no terminal answers.
void RequireNoQuery(absl::string_view text) {
  for (size_t at = 0; at < text.size(); ++at) {
    const auto byte = static_cast<uint8_t>(text[at]);
    const auto next = static_cast<uint8_t>(at + 1 < text.size() ? text[at + 1] : 0);
    REQUIRE(byte != 5 && byte != '\a' && !(byte == 0xc2 && next >= 0x80 && next < 0xa0));
    if (byte != 0x1b) continue;
    REQUIRE(absl::StrContains("[()=78DEM", static_cast<char>(next)));
    if (next != '[') continue;
    const size_t end = text.find_first_not_of("0123456789;:?>= ", at + 2);
    REQUIRE(end != text.npos && absl::StrContains("@ABCDEFGHJKLMPXbdfhlmqu", text[end]));
    const char kind = text[at + 2];
    REQUIRE((kind == '?') == (text[end] == 'h' || text[end] == 'l'));
    REQUIRE(text[end] != 'q' || text[end - 1] == ' ');
  }
}

void CheckScreen(absl::string_view input, Dice& dice) {
  rpc::Screen whole;
  rpc::Screen cut;
  // Often enough, now and then, to fill the tail.
  for (size_t left = dice.Below(16) == 0 ? 40 : 1; left > 0; --left) {
    whole.Scan(input);
    for (const std::string& piece : dice.Cut(input)) cut.Scan(piece);
  }
  REQUIRE(whole.Restore() == cut.Restore() && whole.Restore().size() <= rpc::Screen::kMaxBytes);
  // This abandons a sequence that has begun.
  whole.Scan("\x18");
  RequireNoQuery(whole.Restore());
}

void CheckKeptOutput(absl::string_view input, Dice& dice) {
  rpc::KeptOutput kept;
  std::string bytes;
  std::string errors;
  for (const std::string& piece : dice.Cut(input)) {
    const bool is_error = dice.Below(2) == 0;
    const std::string longer =
        piece + std::string(dice.Below(4) == 0 ? dice.Below(1 << 17) : 0, 'x');
    kept.Add(is_error, longer);
    bytes += longer;
    errors.append(longer.size(), is_error ? 'e' : 'o');
    if (kept.CanShrink() && dice.Below(4) == 0) kept.Shrink();
  }
  REQUIRE(kept.end() == bytes.size() && kept.memory() >= kept.end() - kept.begin());
  for (uint64_t offset = kept.begin(); offset < kept.end();) {
    const auto [is_error, piece] = kept.At(offset);
    REQUIRE(!piece.empty() && piece == bytes.substr(offset, piece.size()));
    REQUIRE(errors.substr(offset, piece.size()) == std::string(piece.size(), is_error ? 'e' : 'o'));
    offset += piece.size();
  }
}

void CheckOutput(absl::string_view input) {
  Dice dice(input);
  CheckScreen(input, dice);
  CheckKeptOutput(input, dice);
}

}  // namespace
}  // namespace spawnd::fuzz

FUZZ_TARGET(spawnd::fuzz::CheckOutput)
