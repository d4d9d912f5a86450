#include "client/cli/edit/toml/splice.h"

#include <algorithm>
#include <map>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "base/text.h"
#include "policy/model/parse/document.h"

namespace spawnd::cli {
namespace {

constexpr size_t kNowhere = std::string::npos;
constexpr size_t kLineWidth = 100;

// What the parser makes of a text.
struct Meaning {
  enum class Kind { kTable, kList, kScalar };
  Kind kind = Kind::kTable;
  std::string scalar;
  std::vector<Meaning> items;
  std::map<std::string, Meaning> entries;

  bool operator==(const Meaning& other) const {
    return kind == other.kind && scalar == other.scalar && items == other.items &&
           entries == other.entries;
  }
};

Meaning MeaningOf(const policy::Value& value) {
  Meaning meaning;
  if (value.IsTable()) {
    for (const policy::Value& entry : value.Entries())
      meaning.entries[entry.key()] = MeaningOf(entry);
  } else if (value.IsList()) {
    meaning.kind = Meaning::Kind::kList;
    for (const policy::Value& item : value.Items()) meaning.items.push_back(MeaningOf(item));
  } else {
    meaning.kind = Meaning::Kind::kScalar;
    meaning.scalar = value.IsString()               ? "\"" + value.String().value_or("")
                     : value.Integer()              ? absl::StrCat(*value.Integer())
                     : value.Number()               ? absl::StrCat(*value.Number(), "f")
                     : value.Bool().value_or(false) ? "true"
                                                    : "false";
  }
  return meaning;
}

absl::StatusOr<Meaning> MeaningOfText(const std::string& text) {
  std::vector<policy::Problem> problems;
  const std::unique_ptr<policy::Document> document = policy::Document::Parse("", text, problems);
  if (document == nullptr) return absl::InvalidArgumentError(problems[0].message);
  return MeaningOf(document->Root());
}

absl::StatusOr<Meaning> MeaningOfValue(const std::string& value) {
  ASSIGN_OR_RETURN(Meaning table, MeaningOfText("v = " + value));
  return std::move(table.entries["v"]);
}

// Makes the tables that are missing on the way.
Meaning& Reach(Meaning& top, const KeyPath& path) {
  Meaning* place = &top;
  for (const std::string& part : path) place = &place->entries[part];
  return *place;
}

std::string Dotted(KeyPath::const_iterator begin, KeyPath::const_iterator end) {
  return absl::StrJoin(begin, end, ".", [](std::string* out, const std::string& part) {
    const auto plain = [](char c) { return absl::ascii_isalnum(c) || c == '_' || c == '-'; };
    *out += !part.empty() && absl::c_all_of(part, plain) ? part : TomlString(part);
  });
}

absl::Status CannotPlace(const KeyPath& path) {
  return absl::FailedPreconditionError(
      absl::StrCat(Printable(Dotted(path.begin(), path.end())),
                   " cannot be written without changing something else"));
}

size_t Shared(const KeyPath& a, const KeyPath& b) {
  return std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first - a.begin();
}

std::string Newline(const std::string& text) {
  const size_t at = text.find('\n');
  return at != kNowhere && at > 0 && text[at - 1] == '\r' ? "\r\n" : "\n";
}

size_t LineStart(const std::string& text, size_t at) {
  return at == 0 ? 0 : text.rfind('\n', at - 1) + 1;
}

std::string IndentAt(const std::string& text, size_t at) {
  const size_t start = LineStart(text, at);
  return text.substr(start, text.find_first_not_of(" \t", start) - start);
}

std::string Inserted(std::string text, size_t at, const std::string& piece) {
  return std::move(text.insert(at, piece));
}

// After an empty line.
std::string WithEnding(const std::string& text, const std::string& lines) {
  const std::string newline = Newline(text);
  std::string result = text;
  if (!text.empty() && !text.ends_with('\n')) result += newline;
  if (!text.empty() && !result.ends_with(newline + newline)) result += newline;
  return result + absl::StrReplaceAll(lines, {{"\r\n", newline}, {"\n", newline}});
}

const Assignment* FindAssignment(const std::vector<Scope>& scopes, const KeyPath& path) {
  for (const Scope& scope : scopes) {
    for (const Assignment& assignment : scope.assignments) {
      if (assignment.path == path) return &assignment;
    }
  }
  return nullptr;
}

// The last of the assignments whose keys have most in common with `path`, or null.
const Assignment* Neighbour(const Scope& scope, const KeyPath& path) {
  const Assignment* best = nullptr;
  for (const Assignment& each : scope.assignments) {
    if (best == nullptr || Shared(each.path, path) >= Shared(best->path, path)) best = &each;
  }
  return best;
}

std::string WithAssignment(const std::string& text, const Scope& scope, const KeyPath& path,
                           const std::string& value) {
  const std::string line = Dotted(path.begin() + scope.path.size(), path.end()) + " = " + value;
  const Assignment* after = Neighbour(scope, path);
  if (scope.is_inline) {
    return after == nullptr ? Inserted(text, scope.opened, " " + line + " ")
                            : Inserted(text, after->value.end, ", " + line);
  }
  if (after == nullptr && scope.path.empty()) {
    return Inserted(text, scope.opened, line + Newline(text));
  }
  const size_t end = text.find_first_of("\r\n", after == nullptr ? scope.opened : after->value.end);
  return Inserted(
      text, std::min(end, text.size()),
      Newline(text) + IndentAt(text, after == nullptr ? scope.opened : after->key) + line);
}

// TOML lets a table be defined in one place only, and the parser knows which: each is tried.
absl::StatusOr<std::string> WithNewKey(const std::string& text, const std::vector<Scope>& scopes,
                                       const KeyPath& path, const std::string& value,
                                       const Meaning& wanted) {
  std::vector<const Scope*> around;
  for (const Scope& scope : scopes) {
    if (scope.path.size() < path.size() && Shared(scope.path, path) == scope.path.size()) {
      around.push_back(&scope);
    }
  }
  absl::c_stable_sort(around, [](auto* a, auto* b) { return a->path.size() > b->path.size(); });
  // Null is a new section. It reads better than a long key far from the rest of its profile.
  const auto is_far = [&path](const Scope* scope) {
    const Assignment* neighbour = Neighbour(*scope, path);
    return Shared(neighbour != nullptr ? neighbour->path : scope->path, path) < 2;
  };
  if (path.size() > 1) around.insert(absl::c_find_if(around, is_far), nullptr);
  for (const Scope* scope : around) {
    std::string result =
        scope != nullptr ? WithAssignment(text, *scope, path, value)
                         : WithEnding(text, absl::StrCat("[", Dotted(path.begin(), path.end() - 1),
                                                         "]\n", Dotted(path.end() - 1, path.end()),
                                                         " = ", value, "\n"));
    if (const auto meaning = MeaningOfText(result); meaning.ok() && *meaning == wanted)
      return result;
  }
  return CannotPlace(path);
}

// In the list's own style: an item to a line if its bracket closes on a line of its own.
std::string WithLongerList(std::string text, size_t open, const std::vector<std::string>& items) {
  const ListLayout list = LayoutOfList(text, open);
  const size_t end = list.items.empty() ? open + 1 : list.items.back().end;
  const size_t closing_line = LineStart(text, list.close);
  const std::string newline = Newline(text);
  const size_t last = list.items.empty() ? open : list.items.back().begin;
  const std::string indent = IndentAt(text, last) + (LineStart(text, last) > open ? "" : "  ");
  std::string added;
  if (closing_line > end && text.find_first_not_of(" \t", closing_line) == list.close) {
    const bool final_comma = list.final_comma || list.items.empty();
    for (const std::string& item : items) {
      absl::StrAppend(&added, indent, item, final_comma || &item != &items.back() ? "," : "",
                      newline);
    }
    text.insert(closing_line, added);
    return final_comma ? text : Inserted(text, end, ",");
  }
  size_t column = end - LineStart(text, end);
  for (const std::string& item : items) {
    const bool first = list.items.empty() && added.empty();
    const bool wraps = !first && column + item.size() + 3 > kLineWidth;
    absl::StrAppend(&added, first ? "" : wraps ? absl::StrCat(",", newline, indent) : ", ", item);
    column = (wraps ? indent.size() : column + 2) + item.size();
  }
  return Inserted(text, end, added);
}

absl::StatusOr<std::string> IfItMeans(std::string text, const Meaning& wanted,
                                      const KeyPath& path) {
  const absl::StatusOr<Meaning> meaning = MeaningOfText(text);
  if (meaning.ok() && *meaning == wanted) return text;
  return CannotPlace(path);
}

// False if both have a value for one key.
bool Merge(const Meaning& from, Meaning& to) {
  if (from.kind != Meaning::Kind::kTable || to.kind != Meaning::Kind::kTable) return false;
  return absl::c_all_of(from.entries, [&to](const auto& entry) {
    const auto [place, is_new] = to.entries.insert(entry);
    return is_new || Merge(entry.second, place->second);
  });
}

}  // namespace

std::string TomlString(absl::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    if (absl::ascii_iscntrl(c)) {
      absl::StrAppend(&quoted, "\\u", absl::Hex(c, absl::kZeroPad4));
      continue;
    }
    if (c == '"' || c == '\\') quoted += '\\';
    quoted += c;
  }
  return quoted + '"';
}

KeyPath PartsOfKey(const std::string& dotted) {
  const std::vector<Scope> scopes = Outline(dotted + " = 0");
  return scopes[0].assignments.empty() ? KeyPath{dotted} : scopes[0].assignments[0].path;
}

bool Defines(const std::string& text, const KeyPath& path) {
  Meaning top = MeaningOfText(text).value_or(Meaning());
  return Reach(top, {path.begin(), path.end() - 1}).entries.contains(path.back());
}

absl::StatusOr<std::string> WithValue(const std::string& text, const KeyPath& path,
                                      const std::string& value) {
  ASSIGN_OR_RETURN(Meaning wanted, MeaningOfText(text));
  ASSIGN_OR_RETURN(Reach(wanted, path), MeaningOfValue(value));
  const std::vector<Scope> scopes = Outline(text);
  const Assignment* old = FindAssignment(scopes, path);
  if (old == nullptr) return WithNewKey(text, scopes, path, value, wanted);
  return IfItMeans(text.substr(0, old->value.begin) + value + text.substr(old->value.end), wanted,
                   path);
}

absl::StatusOr<std::string> WithItems(const std::string& text, const KeyPath& path,
                                      const std::vector<std::string>& items) {
  if (items.empty()) return text;
  ASSIGN_OR_RETURN(Meaning wanted, MeaningOfText(text));
  Meaning& list = Reach(wanted, path);
  // What Reach() has just made is an empty table.
  if (list == Meaning()) list.kind = Meaning::Kind::kList;
  if (list.kind != Meaning::Kind::kList) return CannotPlace(path);
  const bool is_new = list.items.empty();
  for (const std::string& item : items) {
    ASSIGN_OR_RETURN(list.items.emplace_back(), MeaningOfValue(item));
  }
  const std::vector<Scope> scopes = Outline(text);
  if (const Assignment* old = FindAssignment(scopes, path)) {
    return IfItMeans(WithLongerList(text, old->value.begin, items), wanted, path);
  }
  if (is_new) {
    return WithNewKey(text, scopes, path, "[" + absl::StrJoin(items, ", ") + "]", wanted);
  }
  // A list of [[sections]] takes only tables, as further sections.
  std::string sections;
  for (size_t i = list.items.size() - items.size(), n = 0; i < list.items.size(); ++i, ++n) {
    const std::string& item = items[n];
    absl::StrAppend(&sections, "[[", Dotted(path.begin(), path.end()), "]]\n");
    const std::string table = "v = " + item;
    const std::vector<Scope> inner = Outline(table);
    if (list.items[i].kind != Meaning::Kind::kTable) return CannotPlace(path);
    for (const Assignment& each : inner.back().assignments) {
      absl::StrAppend(&sections, table.substr(each.key, each.value.end - each.key), "\n");
    }
  }
  return IfItMeans(WithEnding(text, sections), wanted, path);
}

absl::StatusOr<std::string> WithTables(const std::string& text, const std::string& tables) {
  ASSIGN_OR_RETURN(Meaning wanted, MeaningOfText(text));
  ASSIGN_OR_RETURN(const Meaning added, MeaningOfText(tables));
  if (!Merge(added, wanted)) return absl::AlreadyExistsError("one of its keys is there already");
  const std::string lines(absl::StripLeadingAsciiWhitespace(tables));
  if (auto result = IfItMeans(WithEnding(text, lines), wanted, {}); result.ok()) return result;
  // No section can add to an inline table, so the keys go in one by one.
  std::string result = text;
  KeyPath last;
  for (const Scope& scope : Outline(tables)) {
    if (scope.is_inline) continue;
    last = scope.path;
    for (const auto& [path, key, value] : scope.assignments) {
      ASSIGN_OR_RETURN(
          result, WithValue(result, path, tables.substr(value.begin, value.end - value.begin)));
    }
  }
  return IfItMeans(std::move(result), wanted, last);
}

}  // namespace spawnd::cli
