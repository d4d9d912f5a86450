// Readers for what a credential may be used for.

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/text.h"
#include "policy/model/credentials.h"
#include "policy/model/parse/values/values.h"
#include "policy/requests/scope.h"

namespace spawnd::policy {
namespace {

constexpr size_t kMaxRules = 4096;

// HOST[:PORT]/PATH. `example` is a whole value.
std::optional<Url> ReadPlace(const Value& value, absl::string_view text,
                             absl::string_view example) {
  if (absl::StrContains(text, "://")) {
    return value.Fail(absl::StrCat("leave the scheme out, as in ", example));
  }
  const size_t slash = text.find('/');
  const std::optional<HostRule> host = ParseHostRule(text.substr(0, slash));
  if (!host || slash == text.npos) {
    return value.Fail(absl::StrCat("expected a host and then a path, as in ", example));
  }
  const std::string path(text.substr(slash));
  if (HoldsToken(path.substr(1))) value.Blank(kBlank);
  if (const auto readings = requests::ReadingsOf(path); !readings.ok()) {
    return value.Fail(absl::StrCat("no request could match this, since ",
                                   readings.status().message(), "; write it as clients send it"));
  }
  return Url{*host, path};
}

std::optional<std::string> ReadPattern(const Value& value, absl::string_view text,
                                       absl::string_view example) {
  const std::optional<Url> place = ReadPlace(value, text, example);
  if (!place) return std::nullopt;
  if (absl::StrContains(place->path, '?')) {
    return value.Fail(R"(a rule covers any query; remove the "?" and what follows it)");
  }
  if (absl::StrContains(requests::WithUpperEscapes(place->path), "%2A")) {
    return value.Fail(R"(an escaped "*" would be a wildcard too; write "*")");
  }
  for (const absl::string_view step : absl::StrSplit(place->path, '/')) {
    if (step != "**" && absl::StrContains(step, "**")) {
      return value.Fail(R"("**" stands for whole segments; put a "/" on each side of it)");
    }
    if (absl::StartsWith(step, "{") && absl::EndsWith(step, "}")) {
      return value.Fail(R"(a name in braces is no wildcard here; write "*")");
    }
  }
  return place->host.ToString() + place->path;
}

std::optional<std::string> ReadRepository(const Value& value, absl::string_view text) {
  text = absl::StripSuffix(absl::StripSuffix(text, "/"), ".git");
  return ReadPattern(value, text, R"("github.com/acme/app" or "github.com/acme/*")");
}

std::optional<std::string> RequestRule(const Value& value) {
  constexpr char kExample[] = R"("GET api.example.com/repos/acme/**")";
  constexpr absl::string_view kMethods[] = {"*",
                                            "GET",
                                            "HEAD",
                                            "POST",
                                            "PUT",
                                            "PATCH",
                                            "DELETE",
                                            "OPTIONS",
                                            "QUERY",
                                            "PROPFIND",
                                            "PROPPATCH",
                                            "MKCOL",
                                            "REPORT",
                                            "LOCK",
                                            "UNLOCK",
                                            "COPY",
                                            "MOVE",
                                            "PURGE",
                                            requests::kGraphqlQuery,
                                            requests::kWebSocket};
  const std::optional<std::string> text = value.String();
  if (!text) return std::nullopt;
  const Strings words = absl::StrSplit(*text, absl::ByAnyChar(" \t"), absl::SkipEmpty());
  if (words.size() != 2) {
    return value.Fail(absl::StrCat("expected one method, then a host and path, as in ", kExample));
  }
  const std::string method = absl::AsciiStrToUpper(words[0]);
  if (!absl::c_linear_search(kMethods, method)) {
    return value.Fail(
        R"(expected one of HTTP's methods, such as GET, or GRAPHQL-QUERY, WEBSOCKET or "*")");
  }
  const std::optional<std::string> place = ReadPattern(value, words[1], kExample);
  return place ? std::optional(absl::StrCat(method, " ", *place)) : std::nullopt;
}

std::optional<std::string> Repository(const Value& value) {
  const std::optional<std::string> text = value.String();
  return text ? ReadRepository(value, *text) : std::nullopt;
}

std::optional<std::string> RefPattern(const Value& value) {
  std::optional<std::string> text = value.String();
  if (!text) return std::nullopt;
  const auto bad = [](char c) {
    return absl::ascii_iscntrl(c) || absl::StrContains(" ~^:?[\\", c);
  };
  if (text->empty() || absl::c_any_of(*text, bad) || text->starts_with('/') ||
      text->ends_with('/') || text->starts_with('+')) {
    return value.Fail(R"(expected a branch or a full ref, as in "agent/*" or "refs/tags/v*")");
  }
  return text;
}

Strings Bounded(const Value& list, Strings rules) {
  if (rules.size() > kMaxRules) list.Fail("past the limit of 4,096 rules; use wider patterns");
  return rules;
}

}  // namespace

Strings RequestRules(const Value& list) { return Bounded(list, ListOf(list, RequestRule)); }

Strings Repositories(const Value& list) { return Bounded(list, ListOf(list, Repository)); }

RefsByRepository PushRules(const Value& table) {
  RefsByRepository rules;
  if (!table.IsTable()) {
    table.Fail(R"(expected branches by repository, as in { "github.com/acme/app" = ["agent/*"] })");
    return rules;
  }
  for (const Value& entry : table.Entries()) {
    const std::optional<std::string> repository = ReadRepository(entry, entry.key());
    if (!repository) continue;
    if (entry.IsEmptyList()) entry.Fail("name at least one branch, or remove the repository");
    if (!rules.emplace(*repository, Bounded(entry, ListOf(entry, RefPattern))).second) {
      entry.Fail("another key names the same repository; remove one");
    }
  }
  return rules;
}

std::optional<std::string> SwapPlace(const Value& value) {
  std::optional<std::string> text = value.String();
  if (!text || *text == "path") return text;
  const std::pair<std::string, std::string> parts = absl::StrSplit(*text, absl::MaxSplits(':', 1));
  if ((parts.first == "query" || parts.first == "form") && IsWord(parts.second, "-_.[]$"))
    return text;
  if (parts.first != "header" || !IsWord(parts.second, "-_.")) {
    return value.Fail(R"(expected "header:NAME", "query:NAME", "form:NAME" or "path")");
  }
  if (absl::EqualsIgnoreCase(parts.second, "Host"))
    return value.Fail("Host is never swapped; remove it");
  return text;
}

std::optional<Url> TokenUrl(const Value& value) {
  constexpr char kExample[] = R"("https://example.com/oauth/token")";
  const std::optional<std::string> text = value.String();
  if (!text) return std::nullopt;
  absl::string_view rest = *text;
  if (!absl::ConsumePrefix(&rest, "https://") || absl::StrContains(rest, '*')) {
    return value.Fail(absl::StrCat("expected an https URL with no wildcard, as in ", kExample));
  }
  std::optional<Url> url = ReadPlace(value, rest, kExample);
  if (url && url->host.port == 0) url->host.port = 443;
  return url;
}

}  // namespace spawnd::policy
