#include "client/cli/edit/toml/outline.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "policy/model/parse/document.h"

namespace spawnd::cli {
namespace {

// Beyond the parser's own limit.
constexpr int kMaxDepth = 32;

class Scanner {
 public:
  Scanner(const std::string& text, size_t at) : text_(text), at_(at) {}

  std::vector<Scope> ScanText() && {
    Take("\xef\xbb\xbf");
    Scope section = {.opened = at_};
    bool in_list = false;
    for (SkipSpace(); !AtEnd(); SkipSpace()) {
      if (!Take("[")) {
        ScanAssignment(section, !in_list, 0);
        continue;
      }
      if (!in_list) sections_.push_back(std::move(section));
      in_list = Take("[");
      section = {.path = ScanKey()};
      Take(in_list ? "]]" : "]");
      section.opened = at_;
    }
    if (!in_list) sections_.push_back(std::move(section));
    for (Scope& table : inline_tables_) sections_.push_back(std::move(table));
    return std::move(sections_);
  }

  ListLayout ScanList(int depth) {
    ListLayout list;
    Take("[");
    for (SkipSpace(); !AtEnd() && text_[at_] != ']'; SkipSpace()) {
      list.final_comma = Take(",");
      if (!list.final_comma) list.items.push_back(ScanValue(nullptr, depth + 1));
    }
    list.close = at_;
    Take("]");
    return list;
  }

 private:
  bool AtEnd() const { return at_ >= text_.size(); }
  void Advance(size_t bytes) { at_ = std::min(at_ + bytes, text_.size()); }
  void AdvanceTo(const char* stops) {
    at_ = std::min(text_.find_first_of(stops, at_), text_.size());
  }

  bool Take(absl::string_view word) {
    if (absl::string_view(text_).substr(at_, word.size()) != word) return false;
    at_ += word.size();
    return true;
  }

  // With line ends and comments.
  void SkipSpace() {
    while (!AtEnd() && (absl::ascii_isspace(text_[at_]) || text_[at_] == '#')) {
      text_[at_] == '#' ? AdvanceTo("\n") : Advance(1);
    }
  }

  // False if no string starts here.
  bool SkipString() {
    const char quote = text_[at_];
    if (quote != '"' && quote != '\'') return false;
    const bool multiline = Take(std::string(3, quote));
    if (!multiline) Advance(1);
    const std::string end(multiline ? 3 : 1, quote);
    while (!AtEnd() && !Take(end)) Advance(quote == '"' && text_[at_] == '\\' ? 2 : 1);
    // Its content may end in one or two quotes.
    while (multiline && text_[at_] == quote) Advance(1);
    return true;
  }

  static std::string Unquoted(const std::string& quoted) {
    std::vector<policy::Problem> ignored;
    const auto document = policy::Document::Parse("", quoted + "=0", ignored);
    const auto entries = document ? document->Root().Entries() : std::vector<policy::Value>();
    return entries.empty() ? quoted : entries[0].key();
  }

  KeyPath ScanKey() {
    KeyPath path;
    do {
      SkipSpace();
      const size_t begin = at_;
      const bool quoted = SkipString();
      if (!quoted) AdvanceTo(".=] \t");
      const std::string part = text_.substr(begin, at_ - begin);
      path.push_back(quoted ? Unquoted(part) : part);
      SkipSpace();
    } while (Take("."));
    return path;
  }

  void ScanAssignment(Scope& scope, bool wanted, int depth) {
    Assignment assignment = {.path = scope.path, .key = at_};
    for (std::string& part : ScanKey()) assignment.path.push_back(std::move(part));
    Advance(1);
    SkipSpace();
    assignment.value = ScanValue(wanted ? &assignment.path : nullptr, depth);
    scope.assignments.push_back(std::move(assignment));
  }

  // `path` is null within a list.
  Span ScanValue(const KeyPath* path, int depth) {
    const size_t begin = at_;
    if (depth > kMaxDepth) {
      at_ = text_.size();
    } else if (text_[at_] == '[') {
      ScanList(depth);
    } else if (Take("{")) {
      Scope table = {.path = path != nullptr ? *path : KeyPath(), .is_inline = true, .opened = at_};
      for (SkipSpace(); !AtEnd() && !Take("}"); SkipSpace()) {
        if (!Take(",")) ScanAssignment(table, path != nullptr, depth + 1);
      }
      if (path != nullptr) inline_tables_.push_back(std::move(table));
    } else if (!SkipString()) {
      // A date may have a blank in it.
      Advance(1);
      AdvanceTo(",]}#\r\n");
      while (at_ > begin + 1 && absl::ascii_isblank(text_[at_ - 1])) --at_;
    }
    return {begin, at_};
  }

  const std::string& text_;
  size_t at_;
  std::vector<Scope> sections_;
  std::vector<Scope> inline_tables_;
};

}  // namespace

std::vector<Scope> Outline(const std::string& text) { return Scanner(text, 0).ScanText(); }

ListLayout LayoutOfList(const std::string& text, size_t open) {
  return Scanner(text, open).ScanList(0);
}

}  // namespace spawnd::cli
