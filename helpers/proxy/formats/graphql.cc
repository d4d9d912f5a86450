#include "helpers/proxy/formats/graphql.h"

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "helpers/proxy/formats/json.h"

namespace spawnd::proxy {
namespace {

constexpr char kUnreadable[] = "a document that the proxy cannot read";
constexpr absl::string_view kBlockQuote = R"(""")";

// Takes a string from the front of `rest`. False if it never ends.
bool SkipString(absl::string_view& rest, bool block_strings) {
  const bool block = block_strings && absl::ConsumePrefix(&rest, kBlockQuote);
  if (!block) rest.remove_prefix(1);
  while (!rest.empty() && (block || (rest[0] != '\n' && rest[0] != '\r'))) {
    if (absl::ConsumePrefix(&rest, block ? kBlockQuote : "\"")) return true;
    const bool escape =
        rest[0] == '\\' && (!block || absl::StartsWith(rest.substr(1), kBlockQuote));
    rest.remove_prefix(std::min<size_t>(rest.size(), !escape ? 1 : block ? 4 : 2));
  }
  return false;
}

// False if servers may differ on where it ends.
bool SkipComment(absl::string_view& rest) {
  const absl::string_view comment = rest.substr(0, rest.find('\n'));
  rest.remove_prefix(comment.size());
  const auto odd = [](char c) { return absl::ascii_iscntrl(c) && c != '\t'; };
  const auto has = [comment](const char* text) { return absl::StrContains(comment, text); };
  return absl::c_none_of(absl::StripSuffix(comment, "\r"), odd) && !has("\u0085") &&
         !has("\u2028") && !has("\u2029");
}

bool InName(char c) { return absl::ascii_isalnum(c) || c == '_'; }

// It knows only where each definition begins: after the brace that closes the one before.
std::string WhatElseIsIn(absl::string_view rest, bool block_strings) {
  std::string open;  // The brackets that are.
  bool begun = false;
  while (!rest.empty()) {
    const char c = rest[0];
    if (absl::StrContains(" \t\r\n,", c)) {
      rest.remove_prefix(1);
    } else if (c == '#') {
      if (!SkipComment(rest)) return kUnreadable;
    } else if (InName(c)) {
      const absl::string_view name =
          rest.substr(0, absl::c_find_if_not(rest, InName) - rest.begin());
      rest.remove_prefix(name.size());
      if (std::exchange(begun, true) || name == "query" || name == "fragment") continue;
      return name == "mutation" || name == "subscription" ? absl::StrCat("a ", name) : kUnreadable;
    } else if (!absl::ascii_isgraph(c) || (!begun && c != '{')) {
      return kUnreadable;
    } else if (c == '"') {
      if (!SkipString(rest, block_strings)) return kUnreadable;
    } else {
      rest.remove_prefix(1);
      begun = true;
      if (c == '{' || c == '(' || c == '[') open += c == '{' ? '}' : c == '(' ? ')' : ']';
      if (c != '}' && c != ')' && c != ']') continue;
      if (!open.ends_with(c)) return kUnreadable;
      open.pop_back();
      begun = !open.empty() || c != '}';
    }
  }
  return begun ? kUnreadable : "";
}

std::string WhatElseIsIn(absl::string_view document) {
  std::string found = WhatElseIsIn(document, /*block_strings=*/true);
  if (!found.empty() || !absl::StrContains(document, kBlockQuote)) return found;
  // An old server knows no block strings. It runs nothing of a document that it cannot read.
  found = WhatElseIsIn(document, /*block_strings=*/false);
  return found == kUnreadable ? "" : found;
}

std::string WhatElseIsAsked(const Json& request) {
  if (!request.is_object() || !Member(request, "query").is_string()) return "no query in its JSON";
  for (const auto& item : request.items()) {
    // Any other may name a stored document, or be taken for "query".
    const bool harmless =
        item.key() == "query" || item.key() == "variables" || item.key() == "operationName" ||
        (item.key() == "extensions" &&
         !absl::StrContains(absl::AsciiStrToLower(item.value().dump()), "persisted"));
    if (!harmless) return "JSON with more than a query, its variables and its operationName";
  }
  return WhatElseIsIn(TextOf(request, "query"));
}

}  // namespace

std::string WhyNotOnlyQueries(absl::string_view content_type, absl::string_view body) {
  const std::vector<std::string> type = absl::StrSplit(absl::AsciiStrToLower(content_type),
                                                       absl::ByAnyChar("; \t"), absl::SkipEmpty());
  if (type.size() > 2 || (type.size() == 2 && type[1] != "charset=utf-8"))
    return "a Content-Type with parameters other than charset=utf-8";
  const std::string media = type.empty() ? "" : type[0];
  // Some servers take it for JSON whatever its type, so it must not be that too.
  if (media == "application/graphql") return ParseJson(body) ? kUnreadable : WhatElseIsIn(body);
  // curl calls anything a form. With no separator, a form's only name is no "query".
  const bool form = media.empty() || media == "application/x-www-form-urlencoded";
  if (form ? body.find_first_of("&;") != body.npos : media != "application/json")
    return "a Content-Type other than application/json";
  const std::optional<Json> json = ParseJson(body);
  if (!json) return "a body that is not JSON, or that repeats a key";
  if (!json->is_array()) return WhatElseIsAsked(*json);
  for (const Json& request : *json) {
    if (std::string found = WhatElseIsAsked(request); !found.empty()) return found;
  }
  return json->empty() ? "no query in its JSON" : "";
}

}  // namespace spawnd::proxy
