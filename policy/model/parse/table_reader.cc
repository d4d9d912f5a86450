#include "policy/model/parse/table_reader.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/text.h"

namespace spawnd::policy {
namespace {

size_t EditDistance(absl::string_view a, absl::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char c : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t best = std::min({row[j] + 1, row[j - 1] + 1, diagonal + (c != b[j - 1])});
      diagonal = std::exchange(row[j], best);
    }
  }
  return row.back();
}

std::string KeyHint(absl::string_view typed, absl::Span<const absl::string_view> keys,
                    absl::Span<const absl::string_view> nested) {
  const std::string word = absl::AsciiStrToLower(typed.substr(0, 32));
  size_t least = std::min<size_t>((word.size() + 1) / 2, 3);
  std::vector<std::string> nearest;
  const auto consider = [&](absl::string_view key, absl::string_view spelling) {
    const size_t distance = EditDistance(word, spelling);
    if (distance > least) return;
    if (distance < std::exchange(least, distance)) nearest.clear();
    nearest.push_back(Quoted(key));
  };
  for (const absl::string_view key : keys) consider(key, key);
  for (const absl::string_view key : nested) consider(key, key.substr(key.find('.') + 1));
  if (nearest.empty()) return absl::StrCat("the keys here are ", absl::StrJoin(keys, ", "));
  return absl::StrCat("did you mean ", absl::StrJoin(nearest, " or "), "?");
}

}  // namespace

bool ReadTable(const Value& table, absl::Span<const absl::string_view> keys,
               absl::FunctionRef<void(const Value&)> read,
               absl::Span<const absl::string_view> nested,
               absl::Span<const absl::string_view> unoffered) {
  bool all_known = table.IsTable();
  for (const Value& entry : table.Entries()) {
    if (absl::c_linear_search(keys, entry.key()) || absl::c_linear_search(unoffered, entry.key())) {
      read(entry);
      continue;
    }
    all_known = false;
    entry.FailKey(absl::StrCat("unknown key ", Quoted(entry.key()),
                               table.key().empty() ? "" : " in [" + table.dotted_key() + "]", "; ",
                               KeyHint(entry.key(), keys, nested)));
  }
  return all_known;
}

}  // namespace spawnd::policy
