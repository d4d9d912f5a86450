// Env files. The input is two of them, of which the second can expand the first.

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "policy/model/env/dotenv.h"
#include "policy/model/policy.h"
#include "tests/fuzz/fuzzer.h"

namespace spawnd::fuzz {
namespace {

using policy::Dotenv;

absl::Status Read(absl::string_view input, Dotenv& dotenv) {
  const absl::Status first = dotenv.Add("first.env", TakeSection(input));
  return first.ok() ? dotenv.Add("second.env", input) : first;
}

// Changes every digit and letter but those of "export" and the escapes.
std::string Disguised(absl::string_view text) {
  std::string result(text);
  for (char& c : result) {
    if (absl::ascii_isdigit(c)) c = '9' - (c - '0');
    if (absl::ascii_isalpha(c) && !absl::StrContains("exportn", absl::ascii_tolower(c))) c ^= ' ';
  }
  return result;
}

// An error that quoted a file would change with the file's text.
void ErrorsQuoteNothing(absl::string_view input, const Dotenv& dotenv, const absl::Status& status) {
  Dotenv other;
  REQUIRE(Read(Disguised(input), other) == status);
  for (const auto& [name, variable] : dotenv.variables()) {
    REQUIRE(other.variables().at(Disguised(name)).fault == variable.fault);
  }
}

void SurvivesQuoting(const std::string& name, absl::string_view value) {
  std::string line = name + "=\"";
  for (const char c : value) {
    if (absl::StrContains("\r\"\\$", c)) line += '\\';
    line += c == '\r' ? 'r' : c;
  }
  Dotenv dotenv;
  REQUIRE(dotenv.Add("quoted.env", line + "\"\n").ok());
  REQUIRE(dotenv.variables().size() == 1);
  REQUIRE(dotenv.variables().at(name).value.Reveal() == value);
}

void Fuzz(absl::string_view input) {
  Dotenv dotenv;
  const absl::Status status = Read(input, dotenv);
  ErrorsQuoteNothing(input, dotenv, status);
  for (const auto& [name, variable] : dotenv.variables()) {
    const absl::string_view value = variable.value.Reveal();
    REQUIRE(!name.empty() && !absl::StrContains(name, '='));
    REQUIRE(variable.fault.ok() || value.empty());
    REQUIRE(!absl::StrContains(value, '\0'));
    REQUIRE(name.size() + value.size() + 2 <= policy::kMaxVariableBytes);
    // An expansion can be far longer than the input, and would take all the time.
    SurvivesQuoting(name, value.substr(0, input.size()));
  }
}

}  // namespace
}  // namespace spawnd::fuzz

FUZZ_TARGET(spawnd::fuzz::Fuzz)
