#include "helpers/proxy/text/placeholders.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"

namespace spawnd::proxy {
namespace {

// In one pass, so that a real value is never searched. Stops early once `text` is too large.
bool Replace(const std::vector<Swap>& swaps, std::string& text) {
  std::string result;
  bool replaced = false;
  for (absl::string_view rest = text; !rest.empty() && result.size() <= kMaxHeadBytes;) {
    const auto swap = std::find_if(swaps.begin(), swaps.end(), [rest](const Swap& one) {
      return !one.placeholder.empty() && absl::StartsWith(rest, one.placeholder);
    });
    if (swap == swaps.end()) {
      result += rest.front();
      rest.remove_prefix(1);
    } else {
      result.append(swap->value.data(), swap->value.size());
      rest.remove_prefix(swap->placeholder.size());
      replaced = true;
    }
  }
  if (replaced) text = std::move(result);
  return replaced;
}

bool ReplaceInBasic(const std::vector<Swap>& swaps, Field& field, Hidden& hidden) {
  constexpr absl::string_view kScheme = "Basic ";
  std::string credentials;
  if (!field.Is("Authorization") || !absl::StartsWithIgnoreCase(field.value, kScheme) ||
      !absl::Base64Unescape(absl::StripAsciiWhitespace(field.value.substr(kScheme.size())),
                            &credentials) ||
      !Replace(swaps, credentials)) {
    return false;
  }
  const std::string encoded = absl::Base64Escape(credentials);
  field.value = std::string(kScheme) + encoded;
  hidden.insert(encoded.substr(0, encoded.find('=')));
  return true;
}

// What tokens are made of, and what stands in for them.
bool InWord(char c) { return absl::ascii_isalnum(c) || absl::StrContains("+/=_-.~:|%*", c); }

// No value has a line break.
bool InLine(char c) { return c != '\n' && c != '\r'; }

}  // namespace

Swapped SwapPlaceholders(const std::vector<Swap>& swaps, Fields& fields, Hidden& hidden) {
  bool some = false;
  size_t size = 0;
  for (Field& field : fields) {
    if (!field.Is("Host")) {
      some |= ReplaceInBasic(swaps, field, hidden) || Replace(swaps, field.value);
    }
    size += field.name.size() + field.value.size() + sizeof(": \r\n") - 1;
    if (some && size > kMaxHeadBytes) return Swapped::kTooLarge;
  }
  return some ? Swapped::kSome : Swapped::kNothing;
}

bool Mentions(Fields fields, absl::string_view placeholder) {
  Hidden unused;
  return SwapPlaceholders({{placeholder, ""}}, fields, unused) != Swapped::kNothing;
}

void Scrubber::Search::Step(char next) {
  while (matched > 0 && value[matched] != next) matched = fallback[matched];
  if (value[matched] == next) ++matched;
}

Scrubber::Scrubber(const Hidden& hidden) {
  searches_.reserve(hidden.size());
  for (const std::string& value : hidden) {
    if (value.empty()) continue;
    all_words_ = all_words_ && std::all_of(value.begin(), value.end(), InWord);
    Search search = {value, std::vector<uint32_t>(value.size() + 1)};
    for (size_t i = 1; i < value.size(); ++i) {
      search.Step(value[i]);
      search.fallback[i + 1] = search.matched;
    }
    search.matched = 0;
    searches_.push_back(std::move(search));
  }
}

void Scrubber::Scrub(std::string& piece, bool last) {
  if (idle()) return;
  // Every search reads the bytes as they came, so that values that overlap are all found.
  std::string result = held_ + piece;
  size_t longest = 0;
  for (Search& search : searches_) {
    for (size_t i = 0; i < piece.size(); ++i) {
      if (search.matched == 0) i = piece.find(search.value.front(), i);
      if (i == std::string::npos) break;
      search.Step(piece[i]);
      if (search.matched < search.value.size()) continue;
      const size_t end = held_.size() + i + 1;
      const size_t count = std::min(end, search.matched);
      std::fill_n(&result[end - count], count, '*');
      search.matched = search.fallback[search.matched];
    }
    if (last) search.matched = 0;
    longest = std::max(longest, search.value.size());
  }
  const auto in_value = all_words_ ? InWord : InLine;
  size_t hold = 0;
  while (!last && hold < std::min(result.size(), longest - 1) && in_value(result.rbegin()[hold]))
    ++hold;
  held_ = result.substr(result.size() - hold);
  result.resize(result.size() - hold);
  piece = std::move(result);
}

void Scrubber::Scrub(Fields& fields) {
  for (Field& field : fields) {
    Scrub(field.name, true);
    Scrub(field.value, true);
  }
}

}  // namespace spawnd::proxy
