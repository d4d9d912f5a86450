// Edits of a policy's text. The input is the text, and the edits follow from it.

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "client/cli/edit/toml/splice.h"
#include "policy/model/parse/document.h"
#include "tests/fuzz/fuzzer.h"

namespace spawnd::fuzz {
namespace {

// Whether `after` is `before` with bytes inserted.
bool KeepsAll(const std::string& before, const std::string& after) {
  size_t kept = 0;
  for (const char c : after) kept += kept < before.size() && before[kept] == c ? 1 : 0;
  return kept == before.size();
}

// The string at `path`, or the last of the list there.
std::string LastAt(const std::string& text, const cli::KeyPath& path) {
  std::vector<policy::Problem> problems;
  const auto document = policy::Document::Parse("", text, problems);
  REQUIRE(document != nullptr);
  std::optional<policy::Value> value = document->Root();
  for (const std::string& part : path) {
    value = value->Find(part);
    REQUIRE(value.has_value());
  }
  return (value->IsList() ? value->Items().back() : *value).String().value_or("");
}

void Fuzz(absl::string_view input) {
  const std::string text(input);
  std::vector<cli::Assignment> all;
  for (const cli::Scope& scope : cli::Outline(text)) {
    REQUIRE(scope.opened <= text.size());
    for (const cli::Assignment& each : scope.assignments) {
      REQUIRE(each.key <= each.value.begin && each.value.begin <= each.value.end &&
              each.value.end <= text.size());
      all.push_back(each);
    }
  }
  std::vector<policy::Problem> problems;
  if (policy::Document::Parse("", text, problems) == nullptr) {
    REQUIRE(!cli::WithValue(text, {"a"}, "1").ok());
    return;
  }
  if (all.empty()) return;
  const cli::Assignment& chosen = all[Dice(input).Below(all.size())];
  // Value::Find() takes only keys in ASCII.
  for (const std::string& part : chosen.path) {
    if (!absl::c_all_of(part, absl::ascii_isascii)) return;
  }
  // An edit may be refused. test_allow.py shows that those of real policies are not.
  if (const auto set = cli::WithValue(text, chosen.path, "'new'"); set.ok()) {
    REQUIRE(LastAt(*set, chosen.path) == "new");
  }
  cli::KeyPath beside = chosen.path;
  beside.back() = "a new.key";
  for (const cli::KeyPath& path : {chosen.path, beside}) {
    const absl::StatusOr<std::string> longer = cli::WithItems(text, path, {"'a'", "'b'"});
    if (longer.ok()) REQUIRE(KeepsAll(text, *longer) && LastAt(*longer, path) == "b");
  }
  if (const auto added = cli::WithTables(text, "[profiles.new]\nkey = 'c'\n"); added.ok()) {
    REQUIRE(KeepsAll(text, *added) && LastAt(*added, {"profiles", "new", "key"}) == "c");
  }
}

}  // namespace
}  // namespace spawnd::fuzz

FUZZ_TARGET(spawnd::fuzz::Fuzz)
