// What a secret's rules judge. The input is a rule as a policy has it, a method and a target, a
// Content-Type, and a body.

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "helpers/proxy/formats/ambiguity.h"
#include "helpers/proxy/formats/git.h"
#include "helpers/proxy/formats/graphql.h"
#include "policy/model/parse/values/values.h"
#include "policy/requests/scope.h"
#include "tests/fuzz/fuzzer.h"

namespace spawnd::fuzz {
namespace {

using requests::Verdict;

// Empty if the parser refuses it.
policy::Strings ReadRules(const std::string& text) {
  std::vector<policy::Problem> problems;
  const auto document = policy::Document::Parse("/policy.toml", "r = ['" + text + "']", problems);
  if (document == nullptr || !document->Root().Find("r")) return {};
  const policy::Strings rules = policy::RequestRules(*document->Root().Find("r"));
  return problems.empty() ? rules : policy::Strings();
}

void CheckTarget(const policy::Strings& rules, const requests::Request& request) {
  const Verdict verdict = requests::Scope({.requests = rules}).Judge(request);
  REQUIRE(verdict.kind == Verdict::kRefused || (!rules.empty() && !verdict.rule.empty()));
  // However often a server decodes what a directory's rule lets through, it stays in there.
  if (requests::Scope({.requests = {{"* h.test/in/**"}}}).Judge(request).kind !=
      Verdict::kRefused) {
    std::string path(requests::PathOf(request.target));
    for (int hop = 0; hop < 4; ++hop, path = requests::PercentDecoded(path)) {
      REQUIRE(path == "/in" || path.starts_with("/in/"));
      REQUIRE(!absl::StrContains(path + "/", "/../") && !absl::StrContains(path, '\\'));
    }
  }
  // Whatever an entry would allow, it asks for, with other rules or with none.
  for (const bool alone : {true, false}) {
    requests::Rules asking = {.ask = rules};
    if (!alone) asking.requests.emplace();
    const Verdict asked = requests::Scope(asking).Judge(request);
    if (verdict.kind == Verdict::kAllowed || !alone)
      REQUIRE(asked.asks || asked.kind == Verdict::kRefused);
  }
  // No push gets by with its refs unread.
  const requests::Scope git({.requests = {{"* h.test/**"}}, .push = {{{"h.test/**", {"ok"}}}}});
  const Verdict::Kind kind = git.Judge(request).kind;
  const std::string decoded = requests::PercentDecoded(requests::PathOf(request.target));
  if (request.method == "POST" && decoded.ends_with("/git-receive-pack"))
    REQUIRE(kind != Verdict::kAllowed);
  if (kind != Verdict::kPush) return;
  REQUIRE(git.JudgeRef(request, "refs/heads/main").kind == Verdict::kRefused);
  for (const std::string ref : {"refs/heads/main", "refs/heads/ok"}) {
    REQUIRE(git.RefusedRefs(request, {ref}).empty() ==
            (git.JudgeRef(request, ref).kind == Verdict::kAllowed));
  }
}

// The start of a push gives the same refs as all of it, or none yet.
void CheckPush(const std::string& body, Dice& dice) {
  const std::optional<proxy::Push> push = proxy::ReadPush(body);
  if (!push) return;
  const std::optional<proxy::Push> start = proxy::ReadPush(body.substr(0, dice.Below(body.size())));
  REQUIRE(!start || start->updates.size() == push->updates.size());
  for (const proxy::Push::Update& update : push->updates)
    REQUIRE(update.ref.starts_with("refs/") && !absl::StrContains(update.ref, ".."));
  const std::string reply = proxy::RejectionOf(*push, {});
  size_t at = 0;
  for (size_t size = 0; at < reply.size(); at += std::max<size_t>(size, 4))
    REQUIRE(absl::SimpleHexAtoi(reply.substr(at, 4), &size));
  REQUIRE(at == reply.size());
}

void CheckLfs(const std::string& body) {
  const auto all = [](const proxy::Endpoint&) { return true; };
  const std::string once = proxy::WithoutLfsCredentials(body, all);
  REQUIRE(proxy::WithoutLfsCredentials(once, all) == once);
}

// Nothing that passes leaves a string, comment or bracket open for a mutation to hide in.
void CheckGraphql(const std::string& type, const std::string& body) {
  if (!proxy::WhyNotOnlyQueries(type, body).empty() || type != "application/graphql") return;
  REQUIRE(!proxy::WhyNotOnlyQueries(type, body + "\nmutation { a }").empty());
}

template <typename Check>
bool Passes(Check check) {
  try {
    check();
    return true;
  } catch (const proxy::Refusal& refusal) {
    REQUIRE(refusal.status / 100 == 4 || refusal.status == 502);
    return false;
  }
}

// How a body is cut does not hide what the whole shows.
void CheckWatch(const proxy::Head& head, const std::string& body, Dice& dice) {
  const bool whole = Passes([&] { proxy::BodyWatch(head).Feed(body, true); });
  const bool cut = Passes([&] {
    proxy::BodyWatch watch(head);
    for (const std::string& piece : dice.Cut(body)) {
      watch.Feed(piece, false);
      REQUIRE(watch.Next() == piece);
    }
  });
  REQUIRE(whole == cut || body.size() >= 1024);
}

void Fuzz(absl::string_view input) {
  Dice dice(input);
  const policy::Strings rules = ReadRules(TakeSection(input));
  if (rules.size() == 1 && !absl::StrContains(rules[0], '\''))
    REQUIRE(ReadRules(rules[0]) == rules);
  const std::pair<std::string, std::string> line =
      absl::StrSplit(TakeSection(input), absl::MaxSplits(' ', 1));
  CheckTarget(rules, {line.first, "h.test", 443, line.second});
  const std::string type = TakeSection(input);
  const std::string body(input);
  const proxy::Head head = {.method = line.first,
                            .fields = {{"Content-Type", type}, {type, "value"}},
                            .length = body.size()};
  REQUIRE(head.method != "GET" || body.empty() || !proxy::WhatIsAmbiguousIn(head).empty());
  CheckWatch(head, body, dice);
  CheckGraphql(type, body);
  Passes([&] { CheckPush(body, dice); });
  Passes([&] { CheckLfs(body); });
  Passes([&] { REQUIRE(!proxy::IsLfsUpload(body) || absl::StrContains(body, '{')); });
}

}  // namespace
}  // namespace spawnd::fuzz

FUZZ_TARGET(spawnd::fuzz::Fuzz)
