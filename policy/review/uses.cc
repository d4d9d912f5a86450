#include "policy/review/uses.h"

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "base/text.h"
#include "policy/model/credentials.h"
#include "policy/model/keys/key.h"
#include "policy/model/parse/values/values.h"
#include "policy/model/routes.h"
#include "policy/requests/scope.h"

namespace spawnd::policy {
namespace {

using requests::Verdict;

absl::StatusOr<requests::Request> ParseRequest(const std::string& text) {
  const Strings words = absl::StrSplit(text, ' ', absl::SkipEmpty());
  const absl::string_view place = words.size() == 2 ? absl::StripPrefix(words[1], "https://") : "";
  const absl::string_view authority = place.substr(0, place.find_first_of("/?"));
  const std::optional<HostRule> host = ParseHostRule(authority);
  // Not quoted: a URL may hold a password.
  if (!host || host->wildcard || !IsWord(words[0], "-")) {
    return absl::InvalidArgumentError(
        R"(--request takes a method, then a host and path, as in "DELETE api.example.com/repos/acme/app".)");
  }
  return requests::Request{
      absl::AsciiStrToUpper(words[0]), host->host, host->port == 0 ? 443 : host->port,
      absl::StrCat("/", absl::StripPrefix(place.substr(authority.size()), "/"))};
}

// Only a request's body shows whether it is one of these.
const char* Exception(const SecretSource& secret) {
  return secret.kind == SecretSource::Kind::kAws ? ", but for one that asks STS or IAM for keys"
                                                 : "";
}

// Adds the refs that a push may change. Returns whether all of them need approval.
bool AddRefs(const SecretSource& secret, const requests::Request& request, std::string& why) {
  constexpr char kOther[] = "any other ref";
  std::set<std::string> patterns = {kOther};
  for (const RefsByRepository& rules :
       {secret.push.value_or(RefsByRepository()), secret.ask_push}) {
    for (const auto& [place, refs] : rules) patterns.insert(refs.begin(), refs.end());
  }
  Strings refs;
  absl::c_transform(patterns, std::back_inserter(refs), requests::FullRef);
  const requests::Scope::Refs judged = ScopeOf(secret).JudgeRefs(request, refs);
  Strings allowed, asked;
  for (const std::string& pattern : patterns) {
    const std::string ref = requests::FullRef(pattern);
    if (!judged.refused.contains(ref))
      (judged.asked.contains(ref) ? asked : allowed).push_back(pattern);
  }
  if (!allowed.empty()) absl::StrAppend(&why, ", to push ", absl::StrJoin(allowed, ", "));
  if (!asked.empty())
    absl::StrAppend(&why, "; with approval, to push ", absl::StrJoin(asked, ", "));
  return allowed.empty() && !asked.empty();
}

Answer AnswerFor(const std::string& name, const SecretSource& secret, requests::Request request) {
  const bool query = request.method == requests::kGraphqlQuery;
  if (query) request.method = "POST";
  const requests::Scope scope = ScopeOf(secret);
  const Verdict verdict = scope.Judge(request);
  const std::string label = secret.Label(name);
  const std::string key = absl::StrCat(secret.Table(name), ".",
                                       !verdict.key.empty() ? verdict.key
                                       : secret.HasRules()  ? "requests"
                                                            : "hosts");
  if (verdict.kind == Verdict::kRefused)
    return {false, absl::StrCat(label, " may not be used ", verdict.why), key};
  if (!secret.HasRules() && verdict.rule.empty()) {
    return {true,
            absl::StrCat(label, " may be used for any request there",
                         secret.Asks() ? " that needs no approval" : "", Exception(secret)),
            key};
  }
  if (verdict.kind == Verdict::kGraphql && !query) {
    return {verdict.asks,
            absl::StrCat(label, " may be used there ", verdict.asks ? "unasked " : "",
                         "only for queries, by ", Quoted(verdict.rule)),
            key, verdict.asks};
  }
  Answer answer = {true, absl::StrCat(label, " may be used, by ", Quoted(verdict.rule)), key,
                   verdict.asks && verdict.kind != Verdict::kGraphql};
  if (verdict.kind == Verdict::kPush) answer.asks = AddRefs(secret, request, answer.why);
  if (verdict.kind == Verdict::kLfsBatch)
    answer.why += ", for the transfers that git's rules allow";
  return answer;
}

void AddPushes(const RefsByRepository& rules, Strings& uses) {
  for (const auto& [place, refs] : rules)
    uses.push_back(absl::StrCat("git push ", place, " ", absl::StrJoin(refs, " ")));
}

}  // namespace

Strings UsesOf(const SecretSource& secret) {
  Strings uses;
  if (!secret.HasRules()) {
    for (const HostRule& rule : secret.hosts)
      uses.push_back(absl::StrCat("any request to ", rule.ToString(),
                                  secret.Asks() ? " that needs no approval" : "",
                                  Exception(secret)));
    return uses;
  }
  uses = secret.requests.value_or(Strings());
  for (const std::string& place : secret.fetch.value_or(Strings()))
    uses.push_back("git fetch " + place);
  AddPushes(secret.push.value_or(RefsByRepository()), uses);
  for (std::string& use : uses) use = BlankTokens(use);
  if (uses.empty()) uses.emplace_back(secret.Asks() ? "no request without approval" : "no request");
  return uses;
}

Strings AskedUsesOf(const SecretSource& secret) {
  Strings uses = secret.ask;
  AddPushes(secret.ask_push, uses);
  for (std::string& use : uses) use = BlankTokens(use);
  return uses;
}

requests::Scope ScopeOf(const SecretSource& secret) {
  return requests::Scope({secret.requests, secret.fetch, secret.push, secret.ask, secret.ask_push});
}

absl::StatusOr<Answer> AskRequest(const Profile& profile, const std::string& text) {
  ASSIGN_OR_RETURN(const requests::Request request, ParseRequest(text));
  const HostRule place = {request.host, false, request.port};
  ASSIGN_OR_RETURN(Answer route, AskHost(profile, place.ToString()));
  if (!route.allowed) return route;
  std::optional<Answer> endpoint;
  for (const auto& [name, secret] : profile.secrets) {
    const bool exact = secret.token_url == Url{place, request.target};
    if (!secret.token_url || secret.token_url->host != place ||
        !requests::MayBeTakenFor(request.target, secret.token_url->path) || (endpoint && !exact))
      continue;
    endpoint = {exact && request.method == "POST",
                absl::StrCat("the token endpoint of ", name,
                             ", which takes a POST to its exact URL and answers with placeholders"),
                name + ".token_url", route.asks && exact && request.method == "POST"};
  }
  if (endpoint) return *endpoint;
  Answer all;
  for (const std::string& name : SecretsFor(profile, request.host, request.port)) {
    if (!IsPlaceholder(profile, name)) continue;
    if (request.method == "TRACE" || request.method == "CONNECT")
      return Answer{false, request.method + " is not passed on to a host that is sent a secret",
                    ""};
    const Answer one = AnswerFor(name, profile.secrets.at(name), request);
    absl::StrAppend(&all.why, all.why.empty() ? "" : "; ", one.why);
    if (all.allowed && !(all.asks && one.allowed && !one.asks)) continue;
    all = {one.allowed, all.why, one.key, one.asks};
  }
  if (all.allowed && route.asks)
    all = {true, absl::StrCat(all.why, "; ", route.why), route.key, true};
  if (!all.why.empty()) return all;
  return Answer{true, "no placeholder is swapped there, so no rule applies, and " + route.why,
                route.key, route.asks};
}

}  // namespace spawnd::policy
