#include <fstream>
#include <regex>
#include <tuple>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "policy/model/keys/comparison.h"
#include "tests/unit/policy/policy_directory.h"

namespace spawnd::policy {
namespace {

// The columns of a row for a list, in order.
using Columns = std::tuple<const char*, Strings& (*)(Profile&, const std::string&), ReadByParser,
                           PathRole, void (*)(Comparison&, const Strings&, const Strings&), Loses,
                           Support, Applies, bool (*)(const Profile&), Display>;
constexpr size_t kColumns = std::tuple_size_v<Columns>;

template <size_t left_out, size_t... i>
constexpr bool MakesARow(std::index_sequence<i...>) {
  return std::is_constructible_v<Key, std::tuple_element_t<(i < left_out ? i : i + 1), Columns>...>;
}

template <size_t... left_out>
constexpr bool AnyCanBeLeftOut(std::index_sequence<left_out...>) {
  return (MakesARow<left_out>(std::make_index_sequence<kColumns - 1>()) || ...);
}

static_assert(MakesARow<kColumns>(std::make_index_sequence<kColumns>()), "the control");
static_assert(!AnyCanBeLeftOut(std::make_index_sequence<kColumns>()));
static_assert(!std::is_default_constructible_v<Key> && !std::is_aggregate_v<Key>);

TEST(KeyTable, EachRowHasWhatItsColumnsNeed) {
  std::set<absl::string_view> names;
  for (const Key& key : Keys()) {
    SCOPED_TRACE(std::string(key.name));
    EXPECT_TRUE(names.insert(key.name).second);
    EXPECT_EQ(key.paths.holds != nullptr, key.paths.kind >= PathRole::kSocket);
    for (const BackendRow& backend : kBackends) {
      EXPECT_TRUE(key.backends.Has(backend.type) || key.backends.fix() != nullptr ||
                  key.table() == "backend");
    }
  }
}

TEST(KeyTable, NoTwoRowsShareAMember) {
  const Profile profile = {.secrets = {{"A", {}}}};
  std::set<Field> members;
  for (const Slot& slot : SlotsOf(profile)) {
    // Neither this nor backend.unconfined has a member.
    if (slot.key.name == "extends") continue;
    EXPECT_TRUE(members.insert(slot.Get()).second) << slot.Name();
  }
}

TEST(KeyTable, TheBackendsAreInTheOrderOfTheirTypes) {
  for (const BackendRow& row : kBackends) {
    EXPECT_EQ(&BackendOf({.backend = {.type = row.type}}), &row);
  }
}

// The cells of each row of the table of keys in the docs, by each name in its first cell.
std::map<std::string, Strings> DocumentedKeys(const std::string& file, const std::string& head) {
  std::map<std::string, Strings> rows;
  std::ifstream page(SPAWND_DOCS "/" + file);
  std::string line;
  while (std::getline(page, line) && line != head) {
  }
  const std::regex name("`([^`]+)`");
  while (std::getline(page, line) && line.starts_with('|')) {
    const Strings cells = absl::StrSplit(line, '|', absl::SkipEmpty());
    for (std::sregex_iterator it(cells[0].begin(), cells[0].end(), name), end; it != end; ++it) {
      rows[std::regex_replace(it->str(1), std::regex("NAME"), "*")] = cells;
    }
  }
  return rows;
}

TEST(KeyTable, TheDocsSayWhichBackendsEnforceEachKey) {
  const std::map<std::string, Strings> rows =
      DocumentedKeys("backends.md", "| key | local | ssh | container |");
  std::set<std::string> used;
  for (const Key& key : Keys()) {
    if (key.table() == "backend") continue;
    // A table's name stands for those of its keys that have no row.
    std::string name(key.name);
    if (!rows.contains(name)) name = name.substr(0, name.find('.'));
    ASSERT_TRUE(rows.contains(name)) << key.name;
    used.insert(name);
    for (const BackendRow& backend : kBackends) {
      const std::string& cell = rows.at(name).at(1 + static_cast<size_t>(backend.type));
      EXPECT_EQ(key.backends.Has(backend.type), cell != " no " && !absl::StartsWith(cell, " only "))
          << key.name << " on " << backend.name;
    }
  }
  for (const auto& [name, cells] : rows) EXPECT_TRUE(used.contains(name)) << name;
}

TEST(KeyTable, TheDocsSayWhichKeysApplyLive) {
  // In the order of Applies.
  constexpr const char* kWords[] = {" at start ", " live ", " if narrowed ", " to a placeholder "};
  const std::map<std::string, Strings> rows =
      DocumentedKeys("live-policy.md", "| key | applies | notes |");
  std::set<std::string> used;
  for (const Key& key : Keys()) {
    std::string name(key.name);
    if (!rows.contains(name)) name = name.substr(0, name.find('.'));
    used.insert(name);
    EXPECT_EQ(rows.contains(name) ? rows.at(name).at(1) : kWords[0],
              kWords[static_cast<int>(key.applies)])
        << key.name;
  }
  for (const auto& [name, cells] : rows) EXPECT_TRUE(used.contains(name)) << name;
}

using PolicyText = PolicyDirectory;

TEST_F(PolicyText, ADotInAQuotedKeyNamesNoTable) {
  Load("[profiles.p]\n'env.allow' = ['A']");
  ExpectOneProblem("unknown key");
}

TEST_F(PolicyText, EveryScriptIsReadAsWritten) {
  const std::string text = "¡é\u00a0Яΐҙ€—ⱞ、\u3000あﬦ\ufeff！😀";
  Policy policy = Load("# " + text + "\n[profiles.p]\ndescription = \"\"\"\\\n  " + text +
                       "\"\"\"\naccept.'" + text + "' = \"\\u00e9\"");
  EXPECT_EQ(policy.profiles["p"].description, text);
  EXPECT_EQ(policy.profiles["p"].accept[text], "é");
  for (const std::string stray : {"é", "Я", "、", "ﬦ"}) {
    Load("[profiles.p]\ndescription = 'é' " + stray);
    ExpectOneProblem("policy.toml:3:19: invalid TOML");
  }
  for (const std::string like_a_letter : {"\U001000e9", "\\U001000e9"}) {
    Load("[profiles.p]\ndescription = \"" + like_a_letter + "\"");
    ExpectOneProblem("policy.toml:3:1: a private-use character");
  }
}

}  // namespace
}  // namespace spawnd::policy
