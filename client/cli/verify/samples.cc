#include "client/cli/verify/samples.h"

#include <set>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "policy/model/credentials.h"
#include "policy/model/parse/values/values.h"
#include "policy/model/routes.h"
#include "policy/requests/scope.h"
#include "policy/review/uses.h"

namespace spawnd::cli {
namespace {

using policy::HostRule;
using policy::Strings;
using requests::Verdict;

constexpr char kMadeUp[] = "spawnd-probe";

std::string HostIn(const HostRule& rule) {
  return rule.wildcard ? absl::StrCat(kMadeUp, ".", rule.host.empty() ? "invalid" : rule.host)
                       : rule.host;
}

std::string Filled(absl::string_view pattern) {
  return absl::StrReplaceAll(pattern, {{"**", "a/b"}, {"*", "a"}});
}

std::string AuthorityOf(const std::string& host, int port) {
  return HostRule{host, false, port}.ToString();
}

class Sampler {
 public:
  explicit Sampler(const policy::Profile& profile)
      : profile_(profile), named_{.network = profile.network} {
    std::erase_if(named_.network.allow, policy::IsAnyName);
  }

  std::vector<Sample> All() && {
    for (const HostRule& rule : profile_.network.ask)
      Connect(HostIn(rule), rule.port == 0 ? 443 : rule.port, /*may_ask=*/true);
    for (const auto* list :
         {&profile_.network.allow, &profile_.network.ask, &profile_.network.deny}) {
      for (const HostRule& rule : *list) Around(rule);
    }
    for (const auto& [name, secret] : profile_.secrets) ForSecret(name, secret);
    return std::move(samples_);
  }

 private:
  bool IsNamed(const std::string& host, int port) const {
    return KeyThatOpens(named_, host, port) != nullptr;
  }

  void Add(Sample sample) {
    sample.subject = policy::BlankTokens(sample.subject);
    if (seen_.insert(sample.secret + sample.text).second) samples_.push_back(std::move(sample));
  }

  void Connect(const std::string& host, int port, bool may_ask = false) {
    const bool open = KeyThatOpens(profile_, host, port) != nullptr;
    const bool asks = NeedsApproval(profile_, host, port);
    if ((open && !IsNamed(host, port)) || (asks && !may_ask)) return;
    const std::string target = AuthorityOf(host, port);
    Add({asks ? "approvals" : "hosts", target, open || asks, "",
         absl::StrCat("CONNECT ", target, " HTTP/1.1\r\nHost: ", target, "\r\n\r\n"), asks});
  }

  void Around(const HostRule& rule) {
    const int port = rule.port == 0 ? 443 : rule.port;
    Connect(HostIn(rule), port);
    Connect(HostIn(rule), port == 9 ? 10 : 9);
    if (rule.host.empty() || policy::IsAddress(rule.host)) return;
    Connect(rule.wildcard ? rule.host : absl::StrCat(kMadeUp, ".", rule.host), port);
  }

  // `place` is HOST[:PORT]/PATH, as a rule has it. Nothing if the secret is not swapped there.
  std::optional<requests::Request> RequestAt(const std::string& name, std::string method,
                                             const std::string& place) const {
    const size_t slash = std::min(place.find('/'), place.size());
    const std::optional<HostRule> rule = policy::ParseHostRule(place.substr(0, slash));
    if (!rule) return std::nullopt;
    const std::string host = HostIn(*rule);
    std::vector<int> ports = {rule->port == 0 ? 443 : rule->port};
    for (const HostRule& entry : named_.network.allow) {
      if (rule->port == 0 && entry.port != 0 && NamesHost(entry, host)) ports.push_back(entry.port);
    }
    for (const int port : ports) {
      if (IsNamed(host, port) && absl::c_linear_search(SecretsFor(profile_, host, port), name))
        return requests::Request{std::move(method), host, port, Filled(place.substr(slash))};
    }
    return std::nullopt;
  }

  void Send(const std::string& name, const requests::Request& request, const std::string& about,
            bool allowed, bool asks, const std::string& headers = "",
            const std::string& body = "") {
    const bool socket = request.method == requests::kWebSocket;
    const std::string authority = AuthorityOf(request.host, request.port == 443 ? 0 : request.port);
    Add({asks ? "approvals" : "rules",
         absl::StrCat(request.method, " ", authority, request.target, " ", about), allowed || asks,
         name,
         absl::StrCat(socket ? "GET" : request.method, " https://", authority, request.target,
                      " HTTP/1.1\r\nHost: ", authority, "\r\n", headers,
                      socket ? "Connection: Upgrade\r\nUpgrade: websocket\r\n" : "",
                      body.empty() ? "" : absl::StrCat("Content-Length: ", body.size(), "\r\n"),
                      "\r\n", body),
         asks});
  }

  // One with no body, unless it is a GraphQL request.
  void Try(const std::string& name, const requests::Scope& scope, const std::string& method,
           const std::string& place) {
    const std::optional<requests::Request> request = RequestAt(name, method, place);
    if (!request || method == "TRACE" || method == "CONNECT") return;
    const std::string with = "with " + profile_.secrets.at(name).Label(name);
    const Verdict verdict = scope.Judge(*request);
    if (verdict.kind == Verdict::kGraphql) {
      constexpr char kJson[] = "Content-Type: application/json\r\n";
      Send(name, *request, with + ", a query", true, false, kJson, R"({"query":"query { a }"})");
      Send(name, *request, with + ", a mutation", false, verdict.asks, kJson,
           R"({"query":"mutation { a }"})");
    } else if (verdict.kind == Verdict::kRefused || method == "GET" ||
               (verdict.kind == Verdict::kAllowed && !verdict.key.starts_with("git."))) {
      Send(name, *request, with, verdict.kind != Verdict::kRefused, verdict.asks);
    }
  }

  void TryPushes(const std::string& name, const requests::Scope& scope,
                 const std::string& repository, Strings refs) {
    const auto request = RequestAt(name, "POST", repository + "/git-receive-pack");
    if (!request || scope.Judge(*request).kind != Verdict::kPush) return;
    const auto push = [&](const std::string& pattern, bool deletes) {
      const std::string ref = Filled(requests::FullRef(pattern));
      const std::string update =
          absl::StrCat(std::string(40, '1'), " ", std::string(40, deletes ? '0' : '2'), " ", ref);
      const requests::Scope::Refs judged = scope.JudgeRefs(*request, {ref});
      Send(name, *request,
           absl::StrCat("with ", name, deletes ? ", to delete " : ", to push ", ref),
           !deletes && judged.refused.empty(), !deletes && !judged.asked.empty(),
           "Content-Type: application/x-git-receive-pack-request\r\n",
           absl::StrFormat("%04x%s0000", update.size() + 4, update));
    };
    refs.emplace_back(kMadeUp);
    for (const std::string& pattern : refs) push(pattern, /*deletes=*/false);
    push(refs[0], /*deletes=*/true);
  }

  void ForSecret(const std::string& name, const policy::SecretSource& secret) {
    const requests::Scope scope = ScopeOf(secret);
    for (const HostRule& host : secret.hosts) {
      const std::string place = absl::StrCat(host.ToString(), "/", kMadeUp);
      Try(name, scope, "GET", place);
      const auto request = RequestAt(name, "GET", place);
      if (!request || !secret.IsExclusive()) continue;
      Send("", *request, "with another credential", false, false,
           "Authorization: Bearer made-up\r\n");
    }
    Strings rules = secret.ask;
    absl::c_copy(secret.requests.value_or(Strings()), std::back_inserter(rules));
    for (const std::string& rule : rules) {
      const std::string method = rule.substr(0, rule.find(' '));
      const std::string place = rule.substr(method.size() + 1);
      Try(name, scope, method == "*" || method == requests::kGraphqlQuery ? "POST" : method, place);
      Try(name, scope, method == "DELETE" ? "PUT" : "DELETE", place);
    }
    for (const std::string& repository : secret.fetch.value_or(Strings())) {
      for (const char* service : {"upload", "receive"})
        Try(name, scope, "GET",
            absl::StrCat(repository, "/info/refs?service=git-", service, "-pack"));
    }
    for (const auto& [repository, refs] : secret.push.value_or(policy::RefsByRepository()))
      TryPushes(name, scope, repository, refs);
    for (const auto& [repository, refs] : secret.ask_push) TryPushes(name, scope, repository, refs);
  }

  const policy::Profile& profile_;
  policy::Profile named_;  // Without "*".
  std::set<std::string> seen_;
  std::vector<Sample> samples_;
};

}  // namespace

std::vector<Sample> SamplesOf(const policy::Profile& profile) { return Sampler(profile).All(); }

}  // namespace spawnd::cli
