#include "policy/model/env/dotenv.h"

#include <iconv.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "base/refusal.h"
#include "base/status.h"
#include "base/text.h"
#include "policy/model/policy.h"

namespace spawnd::policy {
namespace {

constexpr size_t kMaxExpandedBytes = 8 << 20;
constexpr int kMaxDefaultDepth = 8;

bool IsBlank(char c) { return c == ' ' || c == '\t'; }
bool IsLineEnd(char c) { return c == '\n' || c == '\r'; }
bool IsInLine(char c) { return !IsLineEnd(c); }
bool IsNameCharacter(char c) { return absl::ascii_isalnum(c) || c == '_'; }
// Files that other programs read too may have names such as "log.level".
bool IsKeyCharacter(char c) { return IsNameCharacter(c) || c == '.' || c == '-'; }

absl::string_view Take(absl::string_view& text, size_t size) {
  const absl::string_view taken = text.substr(0, size);
  text.remove_prefix(taken.size());
  return taken;
}

absl::string_view TakeWhile(absl::string_view& text, bool (*wanted)(char)) {
  return Take(text, std::find_if_not(text.begin(), text.end(), wanted) - text.begin());
}

std::optional<Secret> Convert(absl::string_view bytes, const char* from, const char* to) {
  if (bytes.empty()) return Secret();  // iconv aborts on a null output.
  const iconv_t converter = iconv_open(to, from);
  if (reinterpret_cast<intptr_t>(converter) == -1) return std::nullopt;
  Secret text(std::string(2 * bytes.size(), '\0'));
  char* in = const_cast<char*>(bytes.data());
  char* out = const_cast<char*>(text.Reveal().data());
  size_t in_left = bytes.size();
  size_t out_left = text.size();
  const bool valid = iconv(converter, &in, &in_left, &out, &out_left) != static_cast<size_t>(-1);
  iconv_close(converter);
  if (!valid) return std::nullopt;
  text.Truncate(text.size() - out_left);
  return text;
}

// The content as bytes with no byte-order mark, and with LF for CRLF.
std::optional<Secret> Decode(absl::string_view content) {
  std::optional<Secret> converted;
  if (absl::StartsWith(content, "\xfe\xff") || absl::StartsWith(content, "\xff\xfe")) {
    // In one step, iconv would leave the wide text in a buffer of its own, which nothing wipes.
    const std::optional<Secret> wide = Convert(content, "UTF-16", "WCHAR_T");
    if (wide) converted = Convert(wide->Reveal(), "WCHAR_T", "UTF-8");
    if (!converted) return std::nullopt;
    content = converted->Reveal();
  }
  absl::ConsumePrefix(&content, "\xef\xbb\xbf");
  Secret text;
  while (!content.empty()) {
    text.Append(Take(content, content.find("\r\n")));
    absl::ConsumePrefix(&content, "\r");
  }
  return text;
}

// The next character of a value, or what the escape that starts there stands for.
absl::string_view TakeCharacter(absl::string_view& raw, bool escapes) {
  constexpr absl::string_view kWritten = "nrt\"\\$";
  constexpr absl::string_view kMeant = "\n\r\t\"\\$";
  if (escapes && raw.size() > 1 && raw[0] == '\\' && absl::StrContains(kWritten, raw[1])) {
    return kMeant.substr(kWritten.find(Take(raw, 2)[1]), 1);
  }
  return Take(raw, 1);
}

// If `raw` starts with "${NAME" and a closing brace or an operator, takes up to the end of NAME.
// Anything else is plain text, as it may be part of a password.
absl::string_view TakeReference(absl::string_view& raw) {
  absl::string_view rest = raw;
  if (!absl::ConsumePrefix(&rest, "${")) return {};
  const absl::string_view name = TakeWhile(rest, IsNameCharacter);
  if (name.empty() || rest.empty() || !absl::StrContains("}:-+=?", rest[0])) return {};
  raw = rest;
  return name;
}

}  // namespace

class Dotenv::Parser {
 public:
  Parser(Dotenv& dotenv, const std::string& path, absl::string_view text)
      : dotenv_(dotenv), path_(path), rest_(text) {}

  absl::Status Parse() {
    if (const size_t nul = rest_.find('\0'); nul != absl::string_view::npos) {
      CountLines(rest_.substr(0, nul));
      return Error("it holds a NUL byte; save the file as UTF-8 text");
    }
    while (!rest_.empty()) {
      const absl::string_view start = rest_;
      RETURN_IF_ERROR(ParseLine());
      TakeWhile(rest_, IsInLine);  // A comment.
      Take(rest_, 1);
      CountLines(start.substr(0, start.size() - rest_.size()));
    }
    return absl::OkStatus();
  }

 private:
  void CountLines(absl::string_view text) {
    line_ += std::count_if(text.begin(), text.end(), IsLineEnd);
  }

  absl::Status Error(absl::string_view cause,
                     const Reason& why = reason::kSourceUnavailable) const {
    return Refuse(why, "env file ", Printable(path_), ":", line_, ": ", cause);
  }

  // Skips blanks, and says whether no more than a comment is left of the line.
  bool AtLineEnd() {
    TakeWhile(rest_, IsBlank);
    return rest_.empty() || IsLineEnd(rest_[0]) || rest_[0] == '#';
  }

  absl::Status ParseLine() {
    if (AtLineEnd()) return absl::OkStatus();
    absl::string_view name = TakeWhile(rest_, IsKeyCharacter);
    if (!AtLineEnd() && name == "export" && IsKeyCharacter(rest_[0])) {
      name = TakeWhile(rest_, IsKeyCharacter);
      if (AtLineEnd()) return absl::OkStatus();
    }
    if (name.empty() || !absl::ConsumePrefix(&rest_, "=")) {
      return Error(
          "expected NAME=VALUE; start a comment with #, and quote a value of several lines");
    }
    char quote = 0;
    ASSIGN_OR_RETURN(absl::string_view raw, TakeValue(quote));
    const size_t earlier = std::exchange(lines_[name], line_);
    if (earlier != 0 && !dotenv_.repeat_ &&
        !absl::StrContains(raw, absl::StrCat("${", name, "}"))) {
      dotenv_.repeat_ = {line_, earlier};
    }
    const bool ambiguous = quote == 0 && absl::StartsWith(raw, "#");
    Variable variable;
    variable.fault = quote == '\'' ? Append(raw, &variable.value)
                                   : Expand(raw, quote == '"', 0, &variable.value);
    if (ambiguous) {
      variable.fault = Error(
          "a # right after the = is a value to some programs and a comment to others; put quotes "
          "around a value, or a blank before a comment");
    }
    if (dotenv_.expanded_bytes_ > kMaxExpandedBytes) {
      return Error("expansions are past the limit of 8 MiB in all", reason::kLimitExceeded);
    }
    if (name.size() + variable.value.size() + 2 > kMaxVariableBytes) variable.fault = TooLarge();
    if (!variable.fault.ok()) variable.value = Secret();
    variable.files = std::exchange(expanded_from_, {});
    variable.files.insert(path_);
    dotenv_.variables_[std::string(name)] = std::move(variable);
    return absl::OkStatus();
  }

  // The value as it is written, less its quotes.
  absl::StatusOr<absl::string_view> TakeValue(char& quote) {
    bool after_blank = !TakeWhile(rest_, IsBlank).empty();
    if (absl::StartsWith(rest_, "\"") || absl::StartsWith(rest_, "'")) {
      quote = Take(rest_, 1)[0];
      return TakeQuoted(quote);
    }
    size_t size = 0;
    for (size_t i = 0; i < rest_.size() && IsInLine(rest_[i]); ++i) {
      if (after_blank && rest_[i] == '#') break;
      after_blank = IsBlank(rest_[i]);
      if (!after_blank) size = i + 1;
    }
    return Take(rest_, size);
  }

  absl::StatusOr<absl::string_view> TakeQuoted(char quote) {
    size_t size = 0;
    while (size < rest_.size() && rest_[size] != quote) {
      size += quote == '"' && rest_[size] == '\\' ? 2 : 1;
    }
    if (size >= rest_.size()) return Error("a quote is never closed; add the closing one");
    const absl::string_view raw = Take(rest_, size);
    Take(rest_, 1);
    if (!AtLineEnd()) {
      return Error("text follows the closing quote; put one pair of quotes around the whole value");
    }
    return raw;
  }

  absl::Status TooLarge() const {
    return Error("the variable is past the limit of 128 KiB", reason::kLimitExceeded);
  }

  // Here and below, a null `value` stands for a default that is read but not needed.
  absl::Status Append(absl::string_view bytes, Secret* value) const {
    if (value == nullptr) return absl::OkStatus();
    if (value->size() + bytes.size() > kMaxVariableBytes) return TooLarge();
    value->Append(bytes);
    return absl::OkStatus();
  }

  // Expands all of `raw` or, within a default, up to and including its closing brace.
  absl::Status Expand(absl::string_view& raw, bool escapes, int depth, Secret* value) {
    if (depth > kMaxDefaultDepth) {
      return Error("defaults are nested past the limit of 8", reason::kLimitExceeded);
    }
    while (!raw.empty()) {
      if (depth > 0 && absl::ConsumePrefix(&raw, "}")) return absl::OkStatus();
      const absl::string_view name = TakeReference(raw);
      RETURN_IF_ERROR(name.empty() ? Append(TakeCharacter(raw, escapes), value)
                                   : ExpandReference(name, raw, escapes, depth, value));
    }
    if (depth == 0) return absl::OkStatus();
    return Error("an expansion is never closed; if it is plain text, use single quotes");
  }

  absl::Status ExpandReference(absl::string_view name, absl::string_view& raw, bool escapes,
                               int depth, Secret* value) {
    const auto found = dotenv_.variables_.find(std::string(name));
    const Variable* known = found == dotenv_.variables_.end() ? nullptr : &found->second;
    if (absl::ConsumePrefix(&raw, ":-")) {
      const bool needed = known == nullptr || (known->fault.ok() && known->value.empty());
      RETURN_IF_ERROR(Expand(raw, escapes, depth + 1, needed ? value : nullptr));
      if (needed) return absl::OkStatus();
    } else if (!absl::ConsumePrefix(&raw, "}")) {
      return Error("only ${NAME} and ${NAME:-default} expand; for plain text, use single quotes");
    }
    if (value == nullptr) return absl::OkStatus();
    if (known == nullptr) {
      return Error(
          "it expands a name that no earlier line of the profile's env files sets; set it, write "
          "${NAME:-default}, or use single quotes");
    }
    RETURN_IF_ERROR(known->fault);
    RETURN_IF_ERROR(Append(known->value.Reveal(), value));
    dotenv_.expanded_bytes_ += known->value.size();
    expanded_from_.insert(known->files.begin(), known->files.end());
    return absl::OkStatus();
  }

  Dotenv& dotenv_;
  std::set<std::string> expanded_from_;  // The files of what this line has expanded.
  const std::string& path_;
  absl::string_view rest_;
  size_t line_ = 1;                            // Where the assignment in hand starts.
  std::map<absl::string_view, size_t> lines_;  // Where each name was last set.
};

absl::Status Dotenv::Add(const std::string& path, absl::string_view content) {
  if (content.size() > kMaxEnvFileBytes) {
    return Refuse(reason::kLimitExceeded, "env file ", Printable(path),
                  " is past the limit of 1 MiB");
  }
  const std::optional<Secret> text = Decode(content);
  if (!text) {
    return Refuse(reason::kSourceUnavailable, "env file ", Printable(path),
                  " is marked as UTF-16 but is not; save it as UTF-8");
  }
  repeat_.reset();
  return Parser(*this, path, text->Reveal()).Parse();
}

}  // namespace spawnd::policy
