#pragma once

#include <string>
#include <vector>

// Where the keys and values of a TOML text lie, in bytes. The parser decides what the text means.
// For text that it refuses, these answers are within bounds and worthless.
namespace spawnd::cli {

using KeyPath = std::vector<std::string>;

struct Span {
  size_t begin = 0;
  size_t end = 0;
};

struct Assignment {
  KeyPath path;  // From the top of the text.
  size_t key = 0;
  Span value;
};

// A place that takes assignments: the top of the text, a [section] or an { inline table }.
struct Scope {
  KeyPath path;
  bool is_inline = false;
  size_t opened = 0;  // Just past the header or the brace.
  std::vector<Assignment> assignments;
};

// The top comes first. Tables in lists are left out.
std::vector<Scope> Outline(const std::string& text);

struct ListLayout {
  std::vector<Span> items;
  bool final_comma = false;
  size_t close = 0;  // The bracket.
};

ListLayout LayoutOfList(const std::string& text, size_t open);

}  // namespace spawnd::cli
