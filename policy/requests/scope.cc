#include "policy/requests/scope.h"

#include "absl/algorithm/container.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "base/text.h"

namespace spawnd::requests {
namespace {

constexpr absl::string_view kBranches = "refs/heads/";

// As a rule would write it.
std::string PlaceOf(const Request& request, const Reading& reading) {
  const bool bracket = absl::StrContains(request.host, ':');
  return absl::StrCat(
      bracket ? "[" : "", request.host, bracket ? "]" : "",
      request.port == 443 ? "" : absl::StrCat(":", request.port),
      reading.decoded ? PercentEncoded(reading.path, "/!$&'()+,;=:@") : reading.path);
}

Verdict Ambiguous(absl::string_view what) {
  return {.why = absl::StrCat("for a request that servers read in different ways: ", what)};
}

Verdict Asked(Verdict::Kind kind, const char* key, const std::string& rule) {
  return {.kind = kind, .key = key, .rule = rule, .asks = true};
}

bool PathIsCovered(absl::string_view pattern, absl::string_view path) {
  // Most rules fail here, and cheaply.
  if (!absl::StartsWith(path, absl::StripSuffix(pattern.substr(0, pattern.find('*')), "/")))
    return false;
  // A "*" does not stand for the nothing after a final slash, which many servers drop.
  const bool slashed = absl::ConsumeSuffix(&path, "/");
  if (slashed != absl::ConsumeSuffix(&pattern, "/") && !absl::EndsWith(pattern, "/**"))
    return false;
  return PathMatches(pattern, path);
}

// The narrowest verdict on any reading of the path.
Verdict OnEachReading(const Request& request, absl::FunctionRef<Verdict(const Reading&)> judge) {
  const absl::StatusOr<std::vector<Reading>> readings = ReadingsOf(request.target);
  if (!readings.ok()) return Ambiguous(readings.status().message());
  Verdict narrowest = judge(readings->front());
  for (size_t i = 1; i < readings->size() && narrowest.kind != Verdict::kRefused; ++i) {
    Verdict other = judge((*readings)[i]);
    const bool any_method = other.any_method && narrowest.any_method;
    if (other.kind != narrowest.kind && other.kind != Verdict::kRefused &&
        std::max(other.kind, narrowest.kind) != Verdict::kAllowed) {
      return Ambiguous("its path may name two different services");
    }
    const bool alike = other.kind == narrowest.kind &&
                       (other.asks == narrowest.asks || other.kind != Verdict::kGraphql);
    if (!alike && (other.asks || narrowest.asks) && other.kind != Verdict::kRefused)
      return Ambiguous("its path may name two different services");
    if (other.kind < narrowest.kind || (other.asks && !narrowest.asks))
      narrowest = std::move(other);
    narrowest.any_method = any_method;
  }
  return narrowest;
}

}  // namespace

std::string FullRef(const std::string& pattern) {
  return pattern.starts_with("refs/") ? pattern : absl::StrCat(kBranches, pattern);
}

Scope::Entry::Entry(std::string written, absl::string_view place) : text(std::move(written)) {
  absl::string_view name = place.substr(0, place.find('/'));
  path = WithUpperEscapes(place.substr(name.size()));
  decoded_path = PercentDecoded(path);
  if (const size_t colon = name.rfind(':'); colon != name.npos && !absl::EndsWith(name, "]")) {
    if (!absl::SimpleAtoi(name.substr(colon + 1), &port)) port = -1;
    name = name.substr(0, colon);
  }
  host = std::string(absl::StripSuffix(absl::StripPrefix(name, "["), "]"));
}

bool Scope::Entry::IsAt(const Request& request) const {
  return (port == 0 || port == request.port) &&
         (host.starts_with('*') ? request.host.ends_with(&host[1]) : request.host == host);
}

bool Scope::Entry::Covers(const Request& request, const Reading& reading) const {
  return IsAt(request) && PathIsCovered(reading.decoded ? decoded_path : path, reading.path);
}

bool Scope::Entry::MayCover(const Request& request, const Reading& reading) const {
  if (!IsAt(request)) return false;
  // Servers pass over letter case, a final slash, a format's suffix and a repository's ".git".
  const std::string lower = absl::AsciiStrToLower(absl::StripSuffix(reading.path, "/"));
  Strings forms = {lower, lower + "/"};
  const size_t name = lower.rfind('/') + 1;
  for (const size_t dot : {lower.find('.', name + 1), lower.rfind('.')}) {
    if (dot != lower.npos && dot > name) forms.push_back(lower.substr(0, dot));
  }
  for (const char* service : {"/git-", "/info/"}) {
    const size_t at = lower.rfind(service);
    if (at == lower.npos) continue;
    const std::string repository(absl::StripSuffix(lower.substr(0, at), ".git"));
    for (const char* suffix : {"", ".git"}) forms.push_back(repository + suffix + lower.substr(at));
  }
  const std::string written = absl::AsciiStrToLower(path);
  const std::string decoded = absl::AsciiStrToLower(decoded_path);
  return absl::c_any_of(forms, [&](const std::string& form) {
    return PathIsCovered(written, form) || (decoded != written && PathIsCovered(decoded, form));
  });
}

Scope::Scope(const Rules& rules)
    : has_git_(rules.fetch || rules.push || (rules.requests && !rules.ask_push.empty())),
      has_rules_(rules.requests || has_git_) {
  const auto add = [](const Strings& written, std::vector<Entry>& entries) {
    for (const std::string& rule : written) {
      const size_t space = rule.find(' ');
      entries.emplace_back(rule, rule.substr(space + 1)).method = rule.substr(0, space);
    }
  };
  add(rules.requests.value_or(Strings()), requests_);
  add(rules.ask, ask_);
  for (const std::string& place : rules.fetch.value_or(Strings()))
    fetch_.emplace_back(place, place);
  for (const auto& [place, refs] : rules.push.value_or(std::map<std::string, Strings>()))
    push_.emplace_back(place, place).refs = refs;
  for (const auto& [place, refs] : rules.ask_push) ask_push_.emplace_back(place, place).refs = refs;
}

bool Scope::Catches(const Entry& entry, const Request& request, const Reading& reading) const {
  return has_rules_ ? entry.Covers(request, reading) : entry.MayCover(request, reading);
}

bool Scope::CatchesRef(const std::string& pattern, const std::string& ref) const {
  if (has_rules_) return PathMatches(FullRef(pattern), ref);
  return PathMatches(absl::AsciiStrToLower(FullRef(pattern)), absl::AsciiStrToLower(ref));
}

const Scope::Entry* Scope::Asker(const Request& request, const Reading& reading) const {
  // A server may ignore the upgrade.
  const bool gets = request.method == "HEAD" || (!has_rules_ && request.method == kWebSocket);
  for (const Entry& entry : ask_) {
    const bool named =
        entry.method == request.method || entry.method == "*" || (entry.method == "GET" && gets);
    if (named && Catches(entry, request, reading)) return &entry;
  }
  return nullptr;
}

// A request of git's or of Git LFS's.
struct Scope::GitCall {
  Reading repository;
  bool push = false;
  // kRefused: it only looks like one, as a server that is lenient might take it to be.
  Verdict::Kind kind = Verdict::kRefused;
};

std::optional<Scope::GitCall> Scope::AsGitCall(const Request& request, const Reading& reading) {
  struct Form {
    absl::string_view method, service, query;
    bool push;
    Verdict::Kind kind = Verdict::kAllowed;
  };
  // An LFS server chooses where objects go. These are GitLab's, Gitea's and Gerrit's ways.
  static constexpr Form kForms[] = {
      {"GET", "info/refs", "service=git-upload-pack", false},
      {"GET", "info/refs", "service=git-receive-pack", true},
      {"POST", "git-upload-pack", "", false},
      {"POST", "git-upload-archive", "", false},
      {"POST", "git-receive-pack", "", true, Verdict::kPush},
      {"POST", "info/lfs/objects/batch", "", false, Verdict::kLfsBatch},
      {"GET", "info/lfs/objects/*/**", "*", false},
      {"PUT", "info/lfs/objects/*/**", "*", true},
      {"POST", "info/lfs/**/verify", "", true},
      {"GET", "info/lfs/locks", "*", false},
      {"POST", "info/lfs/locks", "", true},
      {"POST", "info/lfs/locks/*/unlock", "", true},
      {"GET", "gitlab-lfs/objects/*", "*", false},
      {"PUT", "gitlab-lfs/objects/*/*", "*", true}};
  const std::string lower = absl::AsciiStrToLower(reading.path);
  size_t start = lower.npos;
  for (const char* mark :
       {"/info/refs", "/git-upload-", "/git-receive-pack", "/info/lfs/", "/gitlab-lfs/"})
    start = std::min(start, lower.find(mark));
  if (start == lower.npos) return std::nullopt;
  const absl::string_view path = reading.path;
  GitCall call = {{std::string(absl::StripSuffix(path.substr(0, start), ".git")), reading.decoded}};
  for (const Form& form : kForms) {
    if (form.method == request.method && PathMatches(form.service, path.substr(start + 1)) &&
        GlobMatches(form.query, QueryOf(request.target))) {
      call.push = form.push;
      call.kind = form.kind;
      return call;
    }
  }
  // A file of that name may be read like any other, as through a forge's own interface.
  return request.method == "GET" || request.method == "HEAD" ? std::nullopt : std::optional(call);
}

Verdict Scope::JudgePath(const Request& request, const Reading& reading) const {
  const Entry* graphql = nullptr;
  for (const Entry& entry : requests_) {
    const bool named = entry.method == request.method || entry.method == "*" ||
                       (entry.method == "GET" && request.method == "HEAD");
    if (!named && !(entry.method == kGraphqlQuery && request.method == "POST")) continue;
    if (!entry.Covers(request, reading)) continue;
    if (named) return {Verdict::kAllowed, "requests", "", "", entry.text, entry.method == "*"};
    graphql = &entry;
  }
  const std::string wanted = absl::StrCat(request.method, " ", PlaceOf(request, reading));
  Verdict verdict = {Verdict::kRefused, "requests", "for " + wanted, wanted};
  // A query of its own could name another document.
  if (graphql != nullptr && QueryOf(request.target).empty()) {
    verdict.kind = Verdict::kGraphql;
    verdict.rule = graphql->text;
  } else if (graphql == nullptr && request.method == "POST" && reading.path.ends_with("/graphql")) {
    verdict.entry = absl::StrCat(kGraphqlQuery, " ", PlaceOf(request, reading));
  }
  return verdict;
}

Verdict Scope::JudgeRepository(const Request& request, const Reading& repository, bool push,
                               const std::string& ref) const {
  const char* key = push ? "git.push" : "git.fetch";
  const auto names_ref = [&ref](const std::string& pattern) {
    return PathMatches(FullRef(pattern), ref);
  };
  for (const Entry& entry : push ? push_ : fetch_) {
    if (entry.Covers(request, repository) && (ref.empty() || absl::c_any_of(entry.refs, names_ref)))
      return {Verdict::kAllowed, key, "", "", entry.text, true};
  }
  const auto asks_ref = [&](const std::string& pattern) { return CatchesRef(pattern, ref); };
  for (const Entry& entry : ask_push_) {
    if (push && Catches(entry, request, repository) &&
        (ref.empty() || absl::c_any_of(entry.refs, asks_ref)))
      return Asked(Verdict::kAllowed, "git.ask", entry.text);
  }
  const std::string place = PlaceOf(request, repository);
  if (ref.empty())
    return {Verdict::kRefused, key, absl::StrCat(push ? "to push to " : "to fetch ", place), place};
  return {Verdict::kRefused, key, absl::StrCat("to push ", ref, " to ", place),
          std::string(absl::StripPrefix(ref, kBranches))};
}

// So that no wide entry of `requests` opens a way round git's rules, none counts here.
Verdict Scope::JudgeCall(const Request& request, const Reading& reading,
                         const GitCall& call) const {
  Verdict one = JudgeRepository(request, call.repository, call.push, "");
  if (one.kind == Verdict::kRefused && call.kind == Verdict::kLfsBatch)
    one = JudgeRepository(request, call.repository, /*push=*/true, "");
  // The list of refs that comes before a push changes nothing, and the push will be asked.
  const bool lists_refs = call.push && request.method == "GET";
  if (lists_refs || call.kind != Verdict::kAllowed) one.asks = false;
  if (one.kind == Verdict::kRefused && lists_refs) {
    const std::string before = reading.path.substr(0, reading.path.rfind("/info/refs"));
    Verdict fetch = JudgeRepository(request, call.repository, /*push=*/false, "");
    if (fetch.kind != Verdict::kRefused &&
        Asker({"POST", request.host, request.port},
              {before + "/git-receive-pack", reading.decoded}) != nullptr)
      return fetch;
  }
  const Entry* asker = one.kind == Verdict::kRefused ? Asker(request, reading) : nullptr;
  if (asker != nullptr) return Asked(call.kind, "ask", asker->text);
  one.kind = std::min(one.kind, call.kind);
  return one;
}

Verdict Scope::JudgeReading(const Request& request, const Reading& reading) const {
  constexpr char kLookAlike[] = "it is like one of git's, but is none";
  const bool minds_git = has_git_ || !ask_.empty() || !ask_push_.empty();
  const std::optional<GitCall> call = minds_git ? AsGitCall(request, reading) : std::nullopt;
  const bool unclear = call && call->kind == Verdict::kRefused;
  if (has_git_ && call) return unclear ? Ambiguous(kLookAlike) : JudgeCall(request, reading, *call);
  Verdict one = has_rules_ ? JudgePath(request, reading) : Verdict{.kind = Verdict::kAllowed};
  if (has_rules_ && one.kind == Verdict::kAllowed) return one;
  const bool pushes = call && call->kind == Verdict::kPush;
  if (const Entry* asker = Asker(request, reading)) {
    if (unclear) return Ambiguous(kLookAlike);
    if (one.kind != Verdict::kGraphql)
      return Asked(pushes ? Verdict::kPush : Verdict::kAllowed, "ask", asker->text);
    one.asks = true;
  } else if (!has_rules_ && (pushes || unclear)) {
    const Verdict refs = JudgeRepository(request, call->repository, /*push=*/true, "");
    if (!refs.asks) return one;
    if (unclear) return Ambiguous(kLookAlike);
    return {.kind = Verdict::kPush, .key = refs.key, .rule = refs.rule};
  }
  return one;
}

Verdict Scope::Judge(const Request& request) const {
  if (!limited()) return {.kind = Verdict::kAllowed, .any_method = true};
  Verdict verdict = OnEachReading(
      request, [&](const Reading& reading) { return JudgeReading(request, reading); });
  if (verdict.kind == Verdict::kRefused) return verdict;
  for (const Parameter& parameter : ParametersOf(QueryOf(request.target), "&;")) {
    if (OverridesMethod(parameter, request.method))
      return Ambiguous(
          absl::StrCat("its parameter ", Quoted(parameter.name), " may override its method"));
  }
  return verdict;
}

Verdict Scope::JudgeGit(const Request& request, bool push, const std::string& ref) const {
  return OnEachReading(request, [&](const Reading& reading) {
    const std::optional<GitCall> call = AsGitCall(request, reading);
    if (!call) return Ambiguous("its path may name two different services");
    Verdict one = JudgeRepository(request, call->repository, push, ref);
    if (one.kind != Verdict::kRefused) return one;
    if (const Entry* asker = Asker(request, reading))
      return Asked(Verdict::kAllowed, "ask", asker->text);
    return has_rules_ ? one : Verdict{.kind = Verdict::kAllowed};
  });
}

Verdict Scope::JudgeRef(const Request& request, const std::string& ref) const {
  return JudgeGit(request, /*push=*/true, ref);
}

Scope::Refs Scope::JudgeRefs(const Request& request, const Strings& refs) const {
  const absl::StatusOr<std::vector<Reading>> readings = ReadingsOf(request.target);
  if (!readings.ok()) return {.refused = std::set<std::string>(refs.begin(), refs.end())};
  // For each reading, the patterns that allow and those that ask.
  std::set<std::pair<Strings, Strings>> patterns;
  for (const Reading& reading : *readings) {
    const std::optional<GitCall> call = AsGitCall(request, reading);
    if (!call) return {.refused = std::set<std::string>(refs.begin(), refs.end())};
    Strings allowing, asking;
    for (const Entry& entry : push_) {
      if (entry.Covers(request, call->repository))
        absl::c_transform(entry.refs, std::back_inserter(allowing), FullRef);
    }
    for (const Entry& entry : ask_push_) {
      if (Catches(entry, request, call->repository))
        absl::c_copy(entry.refs, std::back_inserter(asking));
    }
    if (Asker(request, reading) != nullptr) asking = {"refs/**"};
    patterns.emplace(std::move(allowing), std::move(asking));
  }
  Refs judged;
  for (const std::string& ref : refs) {
    const auto allows = [&ref](const std::string& pattern) { return PathMatches(pattern, ref); };
    const auto asks = [&](const std::string& pattern) { return CatchesRef(pattern, ref); };
    for (const auto& [allowing, asking] : patterns) {
      if (absl::c_any_of(allowing, allows)) continue;
      if (absl::c_any_of(asking, asks)) {
        judged.asked.insert(ref);
      } else if (has_rules_) {
        judged.refused.insert(ref);
      }
    }
  }
  return judged;
}

Verdict Scope::JudgeTransfer(const Request& request, bool upload) const {
  return JudgeGit(request, upload, "");
}

}  // namespace spawnd::requests
