// What passes between a worker and the user's terminal: the input is both output and typed keys.

#include "absl/strings/match.h"
#include "client/cli/screen/detach_keys.h"
#include "client/cli/screen/plain_text.h"
#include "client/cli/screen/screen_state.h"
#include "tests/fuzz/fuzzer.h"

namespace spawnd::fuzz {
namespace {

using Pieces = std::vector<std::string>;

void RestoringLeavesNothingOn(absl::string_view input, const Pieces& pieces) {
  cli::ScreenState whole;
  cli::ScreenState cut;
  whole.Feed(input);
  for (const std::string& piece : pieces) cut.Feed(piece);
  cli::ScreenState terminal = whole;
  const std::string restore = whole.Restore();
  REQUIRE(cut.Restore() == restore);
  terminal.Feed(restore);
  REQUIRE(!terminal.full_screen());
  REQUIRE(terminal.Restore().empty());
}

void PlainTextChangesNoMode(const Pieces& pieces) {
  cli::PlainText text;
  std::string shown;
  for (const std::string& piece : pieces) shown += text.Filter(piece);
  cli::ScreenState terminal;
  terminal.Feed(shown + "\n");
  REQUIRE(terminal.Restore().empty());
  REQUIRE(!absl::StrContains(shown, "\xc2\x9b"));
}

void KeysPassUnchanged(absl::string_view input, const Pieces& pieces) {
  cli::DetachKeys whole;
  cli::DetachKeys cut;
  std::string passed;
  for (const std::string& piece : pieces) passed += cut.Feed(piece);
  REQUIRE(whole.Feed(input) == passed);
  REQUIRE(whole.detached() == cut.detached());
  if (absl::StrContains(input, cli::kDetachPrefix) || absl::StrContains(input, "93")) return;
  REQUIRE(passed + cut.Flush() == input);
}

void Fuzz(absl::string_view input) {
  const Pieces pieces = Dice(input).Cut(input);
  RestoringLeavesNothingOn(input, pieces);
  PlainTextChangesNoMode(pieces);
  KeysPassUnchanged(input, pieces);
}

}  // namespace
}  // namespace spawnd::fuzz

FUZZ_TARGET(spawnd::fuzz::Fuzz)
