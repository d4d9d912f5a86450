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
    if (other.kind < narrowest.kind) narrowest = std::move(other);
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

bool Scope::Entry::Covers(const Request& request, const Reading& reading) const {
  return (port == 0 || port == request.port) &&
         (host.starts_with('*') ? request.host.ends_with(&host[1]) : request.host == host) &&
         PathIsCovered(reading.decoded ? decoded_path : path, reading.path);
}

Scope::Scope(const Rules& rules)
    : limited_(rules.requests || rules.fetch || rules.push), has_git_(rules.fetch || rules.push) {
  for (const std::string& rule : rules.requests.value_or(Strings())) {
    const size_t space = rule.find(' ');
    requests_.emplace_back(rule, rule.substr(space + 1)).method = rule.substr(0, space);
  }
  for (const std::string& place : rules.fetch.value_or(Strings()))
    fetch_.emplace_back(place, place);
  for (const auto& [place, refs] : rules.push.value_or(std::map<std::string, Strings>()))
    push_.emplace_back(place, place).refs = refs;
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
  const std::string place = PlaceOf(request, repository);
  if (ref.empty())
    return {Verdict::kRefused, key, absl::StrCat(push ? "to push to " : "to fetch ", place), place};
  return {Verdict::kRefused, key, absl::StrCat("to push ", ref, " to ", place),
          std::string(absl::StripPrefix(ref, kBranches))};
}

Verdict Scope::Judge(const Request& request) const {
  if (!limited_) return {.kind = Verdict::kAllowed, .any_method = true};
  Verdict verdict = OnEachReading(request, [&](const Reading& reading) {
    // So that no wide entry of `requests` opens a way round them, only git's rules count here.
    const std::optional<GitCall> call = has_git_ ? AsGitCall(request, reading) : std::nullopt;
    if (!call) return JudgePath(request, reading);
    if (call->kind == Verdict::kRefused) return Ambiguous("it is like one of git's, but is none");
    Verdict one = JudgeRepository(request, call->repository, call->push, "");
    if (one.kind == Verdict::kRefused && call->kind == Verdict::kLfsBatch)
      one = JudgeRepository(request, call->repository, /*push=*/true, "");
    one.kind = std::min(one.kind, call->kind);
    return one;
  });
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
    return call ? JudgeRepository(request, call->repository, push, ref)
                : Ambiguous("its path may name two different services");
  });
}

Verdict Scope::JudgeRef(const Request& request, const std::string& ref) const {
  return JudgeGit(request, /*push=*/true, ref);
}

std::set<std::string> Scope::RefusedRefs(const Request& request, const Strings& refs) const {
  const absl::StatusOr<std::vector<Reading>> readings = ReadingsOf(request.target);
  if (!readings.ok()) return {refs.begin(), refs.end()};
  std::set<Strings> allowed;  // The patterns for each reading.
  for (const Reading& reading : *readings) {
    const std::optional<GitCall> call = AsGitCall(request, reading);
    Strings patterns;
    for (const Entry& entry : push_) {
      if (call && entry.Covers(request, call->repository))
        absl::c_transform(entry.refs, std::back_inserter(patterns), FullRef);
    }
    allowed.insert(std::move(patterns));
  }
  std::set<std::string> refused;
  for (const std::string& ref : refs) {
    const auto names = [&ref](const std::string& pattern) { return PathMatches(pattern, ref); };
    for (const Strings& patterns : allowed) {
      if (absl::c_none_of(patterns, names)) refused.insert(ref);
    }
  }
  return refused;
}

Verdict Scope::JudgeTransfer(const Request& request, bool upload) const {
  return JudgeGit(request, upload, "");
}

}  // namespace spawnd::requests
