#include "policy/requests/url.h"

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "base/text.h"

namespace spawnd::requests {
namespace {

constexpr size_t kMaxPathBytes = 8 << 10;
// One for each of a balancer, a gateway and the application.
constexpr int kMaxDecodings = 3;

bool IsEscapeAt(absl::string_view text, size_t at) {
  return text[at] == '%' && at + 2 < text.size() && absl::ascii_isxdigit(text[at + 1]) &&
         absl::ascii_isxdigit(text[at + 2]);
}

absl::Status Unclear(absl::string_view what) {
  return absl::InvalidArgumentError(absl::StrCat("its path has ", what));
}

// As Java's servers do.
std::string WithoutPathParameters(const std::string& path) {
  return absl::StrJoin(absl::StrSplit(path, '/'), "/",
                       [](std::string* out, absl::string_view step) {
                         absl::StrAppend(out, step.substr(0, step.find(';')));
                       });
}

// What Unicode's compatibility forms turn into a dot or a slash.
std::string WithPlainPunctuation(const std::string& path) {
  return absl::StrReplaceAll(path, {{"\uff0e", "."},
                                    {"\ufe52", "."},
                                    {"\u2024", "."},
                                    {"\u2025", ".."},
                                    {"\uff0f", "/"},
                                    {"\uff3c", "\\"},
                                    {"\ufe68", "\\"}});
}

absl::Status CheckReading(const std::string& path) {
  if (!IsUtf8(path)) return Unclear("escapes that are not UTF-8");
  if (absl::c_any_of(path, absl::ascii_iscntrl)) return Unclear("a control character");
  if (absl::StrContains(path, '\\')) return Unclear("a backslash");
  if (absl::StrContains(path, "//")) return Unclear("an empty segment");
  if (absl::StrContains(path, "%u00") || absl::StrContains(path, "%U00"))
    return Unclear("a bad escape");
  for (const absl::string_view step : absl::StrSplit(path, '/', absl::SkipEmpty())) {
    // Windows drops a name's final dots and spaces.
    if (step.find_first_not_of(". ") == step.npos)
      return Unclear("a segment of only dots or spaces");
  }
  return absl::OkStatus();
}

}  // namespace

std::string PercentDecoded(absl::string_view text) {
  std::string decoded;
  decoded.reserve(text.size());
  for (size_t at = 0; at < text.size(); ++at) {
    if (IsEscapeAt(text, at)) {
      decoded += absl::HexStringToBytes(text.substr(at + 1, 2));
      at += 2;
    } else {
      decoded += text[at];
    }
  }
  return decoded;
}

std::string PercentEncoded(absl::string_view text, absl::string_view kept) {
  std::string encoded;
  for (const char c : text) {
    if (absl::ascii_isalnum(c) || absl::StrContains("-._~", c) || absl::StrContains(kept, c)) {
      encoded += c;
    } else {
      absl::StrAppendFormat(&encoded, "%%%02X", static_cast<unsigned char>(c));
    }
  }
  return encoded;
}

std::string WithUpperEscapes(absl::string_view text) {
  std::string result(text);
  for (size_t at = text.find('%'); at != text.npos; at = text.find('%', at + 1)) {
    if (IsEscapeAt(text, at)) result.replace(at, 3, absl::AsciiStrToUpper(text.substr(at, 3)));
  }
  return result;
}

absl::string_view PathOf(absl::string_view target) { return target.substr(0, target.find('?')); }

absl::string_view QueryOf(absl::string_view target) {
  return target.substr(std::min(target.size(), PathOf(target).size() + 1));
}

std::vector<Parameter> ParametersOf(absl::string_view text, absl::string_view separators) {
  const auto decoded = [](absl::string_view part) {
    return PercentDecoded(absl::StrReplaceAll(part, {{"+", " "}}));
  };
  std::vector<Parameter> parameters;
  for (const absl::string_view one :
       absl::StrSplit(text, absl::ByAnyChar(separators), absl::SkipEmpty())) {
    const std::pair<absl::string_view, absl::string_view> parts =
        absl::StrSplit(one, absl::MaxSplits('=', 1));
    parameters.push_back({decoded(parts.first), decoded(parts.second)});
  }
  return parameters;
}

std::string Folded(absl::string_view name) {
  std::string folded = absl::AsciiStrToLower(name);
  std::erase_if(folded, [](char c) { return !absl::ascii_isalnum(c); });
  return folded;
}

bool OverridesMethod(const Parameter& parameter, absl::string_view method) {
  constexpr absl::string_view kNames[] = {"httpmethod", "xhttpmethod", "xmethod"};
  constexpr absl::string_view kMethods[] = {"get", "post", "put", "patch", "delete"};
  const std::string name = Folded(parameter.name);
  if (absl::EqualsIgnoreCase(parameter.value, method)) return false;
  if (name.ends_with("methodoverride") || absl::c_linear_search(kNames, name)) return true;
  if (name != "method") return false;
  // Many interfaces have a plain "method" of their own.
  return !absl::EqualsIgnoreCase(parameter.name, "method") ||
         absl::c_linear_search(kMethods, Folded(parameter.value));
}

absl::StatusOr<std::vector<Reading>> ReadingsOf(absl::string_view target) {
  const absl::string_view written = PathOf(target);
  if (!absl::StartsWith(written, "/")) return Unclear("no leading slash");
  if (written.size() > kMaxPathBytes) return Unclear("over 8 KiB");
  if (absl::StrContains(target, '#')) return Unclear("a fragment");
  if (!absl::c_all_of(written, absl::ascii_isgraph))
    return Unclear("a character that is not escaped");
  std::vector<Reading> readings = {{WithUpperEscapes(written)}};
  if (written.find_first_of("%;") == written.npos) {
    RETURN_IF_ERROR(CheckReading(readings[0].path));
    return readings;
  }
  for (size_t at = written.find('%'); at != written.npos; at = written.find('%', at + 1)) {
    if (!IsEscapeAt(written, at)) return Unclear("a bad escape");
  }
  // Each hop may do any of these to what the one before has passed on.
  std::vector<int> decodings = {0};
  for (size_t i = 0; i < readings.size(); ++i) {
    constexpr size_t kMaxReadings = 32;
    const std::string path = readings[i].path;
    RETURN_IF_ERROR(CheckReading(path));
    if (decodings[i] > kMaxDecodings || i > kMaxReadings)
      return Unclear("too many layers of escapes");
    const auto add = [&](std::string other, int more) {
      Reading reading = {std::move(other), readings[i].decoded || more != 0};
      if (absl::c_linear_search(readings, reading)) return;
      readings.push_back(std::move(reading));
      decodings.push_back(decodings[i] + more);
    };
    add(PercentDecoded(path), 1);
    add(WithPlainPunctuation(path), 0);
    add(WithoutPathParameters(path), 0);
    for (const char* ends : {";", "?#"}) add(path.substr(0, path.find_first_of(ends)), 0);
  }
  return readings;
}

bool MayBeTakenFor(absl::string_view target, absl::string_view wanted) {
  // Servers pass over letter case, punctuation and a format's suffix.
  const auto loosely = [](absl::string_view path) {
    path = absl::StripSuffix(path, "/");
    return Folded(path.substr(0, path.find('.', path.rfind('/') + 2)));
  };
  wanted = absl::StripSuffix(PathOf(wanted), "/");
  if (const absl::StatusOr<std::vector<Reading>> readings = ReadingsOf(target); readings.ok()) {
    return absl::c_any_of(*readings,
                          [&](const Reading& one) { return loosely(one.path) == loosely(wanted); });
  }
  // Wherever an unclear path leads, it must spell the last segment.
  std::string path(PathOf(target));
  for (int i = 0; i < kMaxDecodings; ++i) path = PercentDecoded(path);
  return path.find('%') != path.npos || !absl::c_all_of(path, absl::ascii_isprint) ||
         absl::StrContains(Folded(path), loosely(wanted.substr(wanted.rfind('/') + 1)));
}

}  // namespace spawnd::requests
