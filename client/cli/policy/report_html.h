#pragma once

#include <functional>
#include <string>

#include "absl/strings/string_view.h"

namespace spawnd::cli {

// Markup, which only a string literal can bring in. All other text is escaped, so that it is safe
// in an element and in a quoted attribute.
class Html {
 public:
  Html() = default;
  template <size_t N, typename... Parts>
  explicit Html(const char (&markup)[N], const Parts&... parts) {
    Add(markup, parts...);
  }

  // Each "$" in `markup` stands for the next of `parts`: text, a number, or Html.
  template <size_t N, typename... Parts>
  void Add(const char (&markup)[N], const Parts&... parts) {
    absl::string_view rest(markup, N - 1);
    ((CopyToGap(rest), Put(parts)), ...);
    text_.append(rest.data(), rest.size());
  }

  const std::string& text() const { return text_; }

 private:
  void CopyToGap(absl::string_view& markup);
  void Put(absl::string_view text);
  void Put(size_t number) { text_ += std::to_string(number); }
  void Put(const Html& html) { text_ += html.text_; }

  std::string text_;
};

// A list of `count` items. Those after `shown` are folded, and those after `most` only counted.
Html FoldedList(size_t count, size_t shown, size_t most, const std::function<Html(size_t)>& item);

// Such as "1 profile" and "2 profiles".
std::string Counted(size_t count, absl::string_view noun);

// The page's <style> element.
Html ReportStyle();

}  // namespace spawnd::cli
