#include "helpers/proxy/formats/ambiguity.h"

#include <re2/re2.h>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/text.h"
#include "policy/requests/scope.h"

namespace spawnd::proxy {
namespace {

constexpr size_t kWindowBytes = 1024;
constexpr size_t kMostPieceBytes = 64 << 20;

std::string TypeOf(const Head& request) {
  const std::vector<std::string> types = ValuesOf(request.fields, "Content-Type");
  return types.empty() ? "" : absl::AsciiStrToLower(types[0]);
}

bool IsForm(const std::string& type) {
  return type.empty() || absl::StrContains(type, "urlencoded");
}

// `word`, of which each letter may also be `escape` and its code.
std::string Spelt(absl::string_view word, absl::string_view escape) {
  std::string pattern;
  for (const char c : word) {
    absl::StrAppendFormat(&pattern, "(?:%c|%s(?:%x|%x))", c, escape, c, absl::ascii_toupper(c));
  }
  return pattern;
}

const RE2* Compiled(const std::string& pattern) { return new RE2("(?i)" + pattern, RE2::Latin1); }

// Rack, Symfony, Laravel and Spring take "_method". PHP reads a "." in a name as "_". Long padding
// counts as a name's start, which may have left the window.
bool NamesMethod(const std::string& type, const std::string& text) {
  static const RE2* const in_form = Compiled(
      absl::StrCat(R"((?:[&;]|(?:[\s+\[]|%20|%5b){32})(?:[\s+\[]|%20|%5b)*(?:[_.]|%5f|%2e))",
                   Spelt("method", "%"), R"((?:[=\]\[]|%5[bd]|%00))"));
  static const RE2* const in_parts = Compiled(
      R"((?:name\*?\s*=|content-id:|[\s\[]{32})[\s="'\[\\]*(?:[\w-]*'[\w-]*')?(?:[_.]|%5f)\\?m\\?e\\?t\\?h\\?o\\?d(?:["';\s\[\]]))");
  static const RE2* const in_json =
      Compiled(absl::StrCat(R"([^\\]")", Spelt("_method", R"(\\u00)"), R"("[\s:])"));
  return (IsForm(type) && RE2::PartialMatch(text, *in_form)) ||
         (absl::StrContains(type, "multipart/") && RE2::PartialMatch(text, *in_parts)) ||
         (absl::StrContains(type, "json") && RE2::PartialMatch(text, *in_json));
}

bool BeginsWithRequest(const std::string& text) {
  static const RE2* const line = Compiled(R"(^&\s*[a-z-]+\s+\S+\s+HTTP/\d)");
  return RE2::PartialMatch(text, *line);
}

}  // namespace

std::string WhatIsAmbiguousIn(const Head& request) {
  constexpr absl::string_view kOverrides[] = {
      "xhttpmethod",      "xmethod",           "xoriginalmethod",
      "xforwardedmethod", "xoriginalurl",      "xoriginaluri",
      "xrewriteurl",      "xoverrideurl",      "xforwardeduri",
      "xforwardedpath",   "xforwardedprefix",  "xforwardedhost",
      "xforwardedserver", "xoriginalhost",     "xhost",
      "forwarded",        "xenvoyoriginalpath"};
  if (HasBody(request) && (request.method == "GET" || request.method == "HEAD"))
    return absl::StrCat("it is a ", request.method, " with a body");
  for (const Field& field : request.fields) {
    const std::string name = requests::Folded(field.name);
    if (name.ends_with("methodoverride") || absl::c_linear_search(kOverrides, name)) {
      return absl::StrCat("its header ", Quoted(field.name),
                          " may override its method, host or path");
    }
  }
  if (ValuesOf(request.fields, "Content-Type").size() > 1) return "it has two Content-Types";
  if (absl::c_any_of(request.method, absl::ascii_islower)) return "its method is not in capitals";
  if (request.method == requests::kGraphqlQuery || request.method == requests::kWebSocket)
    return "its method is a word of the rules, and none of HTTP's";
  return "";
}

bool BodyWatch::IsNeeded(const Head& request) {
  if (!HasBody(request) || request.method == "PUT" || request.method == "PATCH") return false;
  const std::string type = TypeOf(request);
  return request.method != "POST" || IsForm(type) || absl::StrContains(type, "multipart/") ||
         absl::StrContains(type, "json");
}

BodyWatch::BodyWatch(const Head& request)
    : type_(TypeOf(request)), decoder_(Decoder::For(request.fields, 400)) {}

void BodyWatch::Look(Window& window, const std::string& piece) const {
  const bool at_start = window.seen < kWindowBytes;
  window.seen += piece.size();
  window.text += piece;
  const char* found = NamesMethod(type_, window.text)
                          ? "the parameter \"_method\", which may override its method"
                      : at_start && BeginsWithRequest(window.text) ? "a second request"
                                                                   : nullptr;
  if (found != nullptr) {
    throw Refusal(403,
                  absl::StrCat("a request that servers read in different ways is not sent with a "
                               "secret that has rules: its body has ",
                               found, ". Send it plainly."),
                  "REQUEST_NOT_ALLOWED");
  }
  window.text.erase(0, window.text.size() - std::min(window.text.size(), kWindowBytes));
}

void BodyWatch::Feed(std::string piece, bool /*last*/) {
  Look(raw_, piece);
  if (decoder_ == nullptr) return Put(std::move(piece));
  decoder_->Feed(piece);
  const size_t before = decoded_.seen;
  for (std::string decoded; !(decoded = decoder_->Next()).empty();) {
    if (decoded_.seen - before > kMostPieceBytes)
      throw Refusal(413, "this body is too dense for the proxy to search. Send it uncompressed.");
    Look(decoded_, decoded);
  }
  Put(std::move(piece));
}

}  // namespace spawnd::proxy
