// The only file that includes toml++, and the one that compiles it.
#include "policy/model/parse/document.h"

#include <algorithm>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "base/paths.h"
#include "base/text.h"

#define TOML_IMPLEMENTATION
#define TOML_HEADER_ONLY 0
#define TOML_EXCEPTIONS 0
#define TOML_ENABLE_FORMATTERS 0
#define TOML_MAX_NESTED_VALUES 16
// Bad input such as "[[[" breaks an assertion just before the parser would report it. With NDEBUG
// the assertion becomes a promise to the optimizer, and without it an abort, so turn it off.
#undef NDEBUG
#define TOML_ASSERT(condition) static_cast<void>(0)
#include <toml++/toml.h>

namespace spawnd::policy {
namespace {

constexpr int kMaxKeyParts = 128;
constexpr size_t kNotFound = std::string::npos;

const toml::node& At(TomlNode node) { return *static_cast<const toml::node*>(node); }

// toml++'s test for white space has undefined behaviour on U+00A1 to U+0499, U+2C5E to U+3057 and
// U+FB26 to U+FEFE, such as a stray "é". So it is given U+100000 more for each, a private character
// that differs only in its first bytes of UTF-8. These pairs change those bytes, or change them
// back.
std::vector<std::pair<std::string, std::string>> Disguises(bool undo) {
  std::vector<std::pair<std::string, std::string>> pairs;
  const auto add = [&](const std::string& real, const std::string& disguised) {
    pairs.emplace_back(undo ? disguised : real, undo ? real : disguised);
  };
  for (char first = '\xc2'; first != '\xd3'; ++first) {
    add({first}, {'\xf4', '\x80', static_cast<char>(first ^ 0x40)});
  }
  for (const char first : {'\xe2', '\xe3', '\xef'})
    add({first}, {'\xf4', static_cast<char>(first ^ 0x60)});
  // The longest match wins, so real white space and the byte-order mark stay.
  for (const char* kept : {"\u00a0", "\xe2\x80", "\xe2\x81", "\u3000", "\ufeff"}) add(kept, kept);
  return pairs;
}

std::string Undisguised(const std::string& text) {
  return text.find('\xf4') == kNotFound ? text
                                        : absl::StrReplaceAll(text, Disguises(/*undo=*/true));
}

std::pair<int, int> Position(const toml::source_region& region) {
  return {region.begin.line, region.begin.column};
}

// If one part of a key and another dot follow the dot at `at`, where that dot is.
size_t NextDot(const std::string& text, size_t at) {
  at = text.find_first_not_of(" \t", at + 1);
  if (at == kNotFound) return kNotFound;
  const char first = text[at];
  if (first == '"' || first == '\'') {
    for (++at; at < text.size() && text[at] != first; ++at) {
      if (first == '"' && text[at] == '\\') ++at;
    }
    ++at;
  } else {
    const size_t start = at;
    while (absl::ascii_isalnum(text[at]) || text[at] == '_' || text[at] == '-') ++at;
    if (at == start) return kNotFound;
  }
  at = text.find_first_not_of(" \t", at);
  return at != kNotFound && text[at] == '.' ? at : kNotFound;
}

// toml++ recurses once for each part of a dotted key, with no limit. This tries every dot, even in
// strings, so that it cannot disagree with the parser about what is a key.
size_t FindOverlongKey(const std::string& text) {
  std::map<size_t, int> parts_before;
  for (size_t dot = text.find('.'); dot != kNotFound; dot = text.find('.', dot + 1)) {
    const auto known = parts_before.extract(dot);
    const int parts = known ? known.mapped() : 1;
    if (parts >= kMaxKeyParts) return dot;
    if (const size_t next = NextDot(text, dot); next != kNotFound) {
      parts_before[next] = std::max(parts_before[next], parts + 1);
    }
  }
  return kNotFound;
}

// toml++ says "Error while parsing WHAT: CAUSE". The file's text comes after ", saw" in a cause
// that starts with "expected", and in single quotes in any other.
std::string WithoutText(absl::string_view description) {
  absl::string_view what;
  absl::string_view cause = description;
  if (absl::ConsumePrefix(&description, "Error while parsing ")) {
    what = description.substr(0, description.find(':'));
    cause = absl::StripAsciiWhitespace(absl::StripPrefix(description.substr(what.size()), ":"));
  }
  if (absl::StartsWith(cause, "exceeded maximum nested")) {
    return absl::StrCat("values are nested past the limit of ", TOML_MAX_NESTED_VALUES);
  }
  if (what == "value" || what == "boolean" || absl::StrContains(what, "floating-point") ||
      absl::EndsWith(what, "integer")) {
    return "not a valid value; text goes in straight quotes, as in \"text\"";
  }
  cause = cause.substr(0, cause.find(", saw"));
  if (!absl::StartsWith(cause, "expected ")) cause = cause.substr(0, cause.find('\''));
  return absl::StrCat(what, what.empty() ? "" : ": ", absl::StripAsciiWhitespace(cause));
}

size_t WeightOf(const toml::node& node) {
  size_t weight = sizeof(std::string);
  if (const auto* text = node.as_string()) weight += text->get().size();
  if (const toml::array* list = node.as_array()) {
    for (const toml::node& item : *list) weight += WeightOf(item);
  }
  if (const toml::table* table = node.as_table()) {
    for (const auto& [key, value] : *table) weight += key.length() + WeightOf(value);
  }
  return weight;
}

}  // namespace

std::unique_ptr<Document> Document::Parse(const std::string& path, const std::string& text,
                                          std::vector<Problem>& problems) {
  if (absl::StartsWith(text, "\xff\xfe") || absl::StartsWith(text, "\xfe\xff")) {
    problems.push_back({path, 0, 0, "this file is UTF-16; save it as UTF-8"});
    return nullptr;
  }
  if (const size_t at = FindOverlongKey(text); at != kNotFound) {
    const int line = 1 + std::count(text.data(), text.data() + at, '\n');
    problems.push_back(
        {path, line, 1,
         absl::StrCat("a dotted name is past the limit of ", kMaxKeyParts, " parts")});
    return nullptr;
  }
  // One of its own could not be told from a disguise.
  if (const size_t at = std::min(text.find('\xf4'), text.find("\\U0010")); at != kNotFound) {
    const int line = 1 + std::count(text.data(), text.data() + at, '\n');
    problems.push_back({path, line, 1, "a private-use character from U+100000 up; remove it"});
    return nullptr;
  }
  toml::parse_result result = toml::parse(absl::StrReplaceAll(text, Disguises(/*undo=*/false)));
  if (!result) {
    const auto [line, column] = Position(result.error().source());
    const std::string cause = WithoutText(std::string(result.error().description()));
    problems.push_back({path, line, column, absl::StrCat("invalid TOML: ", cause)});
    return nullptr;
  }
  const std::shared_ptr<toml::node> root = std::make_shared<toml::table>(std::move(result).table());
  return std::unique_ptr<Document>(new Document(path, root, problems));
}

Document::Document(std::string path, std::shared_ptr<const void> root,
                   std::vector<Problem>& problems)
    : path_(std::move(path)),
      directory_(Dirname(path_)),
      root_(std::move(root)),
      problems_(problems) {}

Value Document::Root() { return {this, root_.get()}; }

std::string Document::Blanked(const std::string& text) const {
  std::map<std::pair<int, int>, TomlNode> in_order;
  for (const auto& [node, shown] : blanks_) in_order[Position(At(node).source())] = node;
  // toml++ counts characters, and not a byte-order mark.
  size_t at = absl::StartsWith(text, "\xef\xbb\xbf") ? 3 : 0;
  std::pair<int, int> position = {1, 1};
  const auto advance = [&](std::pair<int, int> to) {
    while (position < to && at < text.size()) {
      position = text[at] == '\n' ? std::pair(position.first + 1, 1)
                                  : std::pair(position.first, position.second + 1);
      while ((text[++at] & 0xc0) == 0x80) {
      }
    }
  };
  std::string result;
  size_t copied = 0;
  for (const auto& [start, node] : in_order) {
    advance(start);
    absl::StrAppend(&result, text.substr(copied, at - copied), "\"", blanks_.at(node), "\"");
    advance({At(node).source().end.line, At(node).source().end.column});
    copied = at;
  }
  return result + text.substr(copied);
}

int Value::value_line() const { return Position(At(node_).source()).first; }

std::string Value::Text() const { return Undisguised(At(node_).as_string()->get()); }

std::optional<std::string> Value::String() const {
  if (!IsString()) return Fail("expected a string, in quotes");
  std::string text = Text();
  if (text.find('\0') != kNotFound) return Fail("a string cannot hold a NUL; remove it");
  return text;
}

std::optional<bool> Value::Bool() const {
  if (!At(node_).is_boolean()) return Fail("expected true or false, with no quotes");
  return At(node_).as_boolean()->get();
}

std::vector<Value> Value::Items() const {
  std::vector<Value> items;
  const toml::array* list = At(node_).as_array();
  if (list == nullptr) {
    Fail("expected a list, in [brackets]");
    return items;
  }
  Value item = *this;
  item.depth_ = -1;
  item.inherited_ = nullptr;
  for (const toml::node& node : *list) {
    item.node_ = &node;
    if (depth_ < 0 || &node != &list->front() || !item.Is(kInherited)) {
      items.push_back(item);
    } else if (inherited_ != nullptr) {
      items = inherited_->IsList() ? inherited_->Items() : std::vector{*inherited_};
    }
  }
  return items;
}

Value Value::AsProfile(const Value* parent) const {
  Value profile = *this;
  profile.depth_ = 0;
  if (parent != nullptr) profile.inherited_ = std::make_shared<const Value>(*parent);
  return profile;
}

std::vector<Value> Value::Entries() const {
  std::vector<Value> entries;
  if (const toml::table* table = At(node_).as_table()) {
    for (const auto& [key, node] : *table) {
      entries.push_back(Child(Undisguised(std::string(key.str())), Position(key.source()), &node));
    }
  } else {
    Fail("expected a table of keys and values");
  }
  return entries;
}

bool Value::IsString() const { return At(node_).is_string(); }

bool Value::IsTable() const { return At(node_).is_table(); }

bool Value::IsList() const { return At(node_).is_array(); }

bool Value::IsEmptyList() const {
  return IsList() && At(node_).as_array()->size() <= 1 && Items().empty();
}

std::optional<int64_t> Value::Integer() const {
  if (!At(node_).is_integer()) return std::nullopt;
  return At(node_).as_integer()->get();
}

std::optional<double> Value::Number() const {
  if (At(node_).is_floating_point()) return At(node_).as_floating_point()->get();
  return Integer();
}

std::optional<Value> Value::Find(absl::string_view key) const {
  if (!IsTable()) return std::nullopt;
  const auto found = At(node_).as_table()->find(std::string_view(key.data(), key.size()));
  if (found == At(node_).as_table()->end()) return std::nullopt;
  return Child(key, Position(found->first.source()), &found->second);
}

size_t Value::Weight() const { return WeightOf(At(node_)); }

std::nullopt_t Value::Fail(absl::string_view message) const {
  const auto [line, column] = Position(At(node_).source());
  document_->problems_.push_back({file(), line, column, absl::StrCat(dotted_key_, ": ", message)});
  return std::nullopt;
}

std::nullopt_t Value::FailKey(absl::string_view message) const {
  document_->problems_.push_back({file(), line(), key_position_.second, std::string(message)});
  return std::nullopt;
}

Value Value::Child(absl::string_view key, std::pair<int, int> position, TomlNode node) const {
  constexpr size_t kLongestShown = 64;
  Value child(document_, node);
  child.key_ = std::string(key);
  child.dotted_key_ = absl::StrCat(dotted_key_, dotted_key_.empty() ? "" : ".",
                                   Printable(key.substr(0, kLongestShown)));
  child.key_position_ = position;
  if (depth_ < 0) return child;
  child.depth_ = depth_ + 1;
  child.whole_ = whole_ || (depth_ == 0 && (key == "aws" || key == "backend")) ||
                 (depth_ == 1 && (key_ == "secrets" || key_ == "logins"));
  if (!child.IsTable() && !child.IsList()) return child;
  for (const Value* above = inherited_.get(); above != nullptr; above = above->inherited_.get()) {
    std::optional<Value> same = above->Find(key);
    if (same) child.inherited_ = std::make_shared<const Value>(*std::move(same));
    if (child.inherited_ != nullptr || whole_) break;
  }
  return child;
}

}  // namespace spawnd::policy
