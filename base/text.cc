#include "base/text.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"

namespace spawnd {
namespace {

// The length of the UTF-8 character that `text` starts with, or 0.
size_t CharacterLength(absl::string_view text) {
  const unsigned char lead = text[0];
  if (lead < 0x80) return 1;
  const size_t length = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
  if (lead < 0xc2 || lead > 0xf4 || text.size() < length) return 0;
  char32_t code = lead & (0x7f >> length);
  for (size_t i = 1; i < length; ++i) {
    if ((text[i] & 0xc0) != 0x80) return 0;
    code = code << 6 | (text[i] & 0x3f);
  }
  constexpr char32_t kSmallest[] = {0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = code >= 0xd800 && code <= 0xdfff;
  return code < kSmallest[length] || code > 0x10ffff || surrogate ? 0 : length;
}

bool IsControl(absl::string_view character) {
  const unsigned char lead = character[0];
  return lead < 0x20 || lead == 0x7f ||
         (lead == 0xc2 && static_cast<unsigned char>(character[1]) < 0xa0);
}

std::string Escape(absl::string_view text, bool controls) {
  std::string result;
  while (!text.empty()) {
    size_t length = CharacterLength(text);
    if (length == 0 || (controls && IsControl(text.substr(0, length)))) {
      length = 1;
      absl::StrAppend(&result, "\\x", absl::BytesToHexString(text.substr(0, 1)));
    } else {
      result.append(text.data(), length);
    }
    text.remove_prefix(length);
  }
  return result;
}

}  // namespace

bool IsUtf8(absl::string_view text) { return ToUtf8(text).size() == text.size(); }

std::string ToUtf8(absl::string_view text) { return Escape(text, false); }

std::string Printable(absl::string_view text) { return Escape(text, true); }

std::string Quoted(absl::string_view text) {
  constexpr size_t kLongest = 200;
  return absl::StrCat("\"", Printable(text.substr(0, kLongest)),
                      text.size() > kLongest ? "..." : "", "\"");
}

bool GlobMatches(absl::string_view pattern, absl::string_view name) {
  size_t star = pattern.find('*');
  if (star == absl::string_view::npos) return pattern == name;
  if (name.substr(0, star) != pattern.substr(0, star)) return false;
  name.remove_prefix(star);
  pattern.remove_prefix(star + 1);
  // The earliest match of each middle part leaves the most for the rest.
  while ((star = pattern.find('*')) != absl::string_view::npos) {
    const size_t at = star == 0 ? 0 : name.find(pattern.substr(0, star));
    if (at == absl::string_view::npos) return false;
    name.remove_prefix(at + star);
    pattern.remove_prefix(star + 1);
  }
  return name.size() >= pattern.size() && name.substr(name.size() - pattern.size()) == pattern;
}

bool AnyGlobMatches(const std::vector<std::string>& patterns, absl::string_view name) {
  return std::any_of(patterns.begin(), patterns.end(),
                     [name](const std::string& pattern) { return GlobMatches(pattern, name); });
}

bool PathMatches(absl::string_view pattern, absl::string_view path) {
  const std::vector<absl::string_view> steps = absl::StrSplit(path, '/');
  // Whether the pattern so far matches that many steps.
  std::vector<bool> matches(steps.size() + 1);
  matches[0] = true;
  for (const absl::string_view part : absl::StrSplit(pattern, '/')) {
    if (part == "**") {
      std::fill(std::find(matches.begin(), matches.end(), true), matches.end(), true);
      continue;
    }
    for (size_t i = steps.size(); i > 0; --i) {
      matches[i] = matches[i - 1] && steps[i - 1] != "**" && GlobMatches(part, steps[i - 1]);
    }
    matches[0] = false;
  }
  return matches.back();
}

std::optional<absl::Duration> ParseDuration(absl::string_view text) {
  if (text.find_first_of("+-") != text.npos) return std::nullopt;
  absl::Duration days, rest;
  if (const size_t d = text.find_first_not_of("0123456789."); d != text.npos && text[d] == 'd') {
    if (!absl::ParseDuration(std::string(text.substr(0, d)) + "h", &days)) return std::nullopt;
    text.remove_prefix(d + 1);
  }
  if (!text.empty() && !absl::ParseDuration(text, &rest)) return std::nullopt;
  const absl::Duration all = days * 24 + rest;
  if (all == absl::ZeroDuration() || all == absl::InfiniteDuration()) return std::nullopt;
  return all;
}

std::string RandomHex(size_t bytes) {
  std::string raw(bytes, '\0');
  // Ids must be unguessable, so there is nothing to fall back on.
  if (getentropy(raw.data(), raw.size()) != 0) abort();
  return absl::BytesToHexString(raw);
}

std::string ShellWord(const std::string& word) {
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("._-:/@", c);
  };
  if (!word.empty() && absl::c_all_of(word, is_plain)) return word;
  return "'" + absl::StrReplaceAll(word, {{"'", R"('\'')"}}) + "'";
}

}  // namespace spawnd
