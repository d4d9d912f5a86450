#include "helpers/proxy/credentials/git_helper.h"

#include <array>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/placeholder.h"
#include "base/text.h"

namespace spawnd::proxy {
namespace {

// How well a secret suits a repository. Git does not say whether it will fetch or push.
std::array<bool, 5> FitnessForGit(const Credential& secret, const std::string& value,
                                  const Url& url) {
  const auto allows = [&](const char* service) {
    const std::string target =
        absl::StrCat(absl::StripSuffix(url.path, "/"), "/info/refs?service=", service);
    return secret.scope.Judge({"GET", url.endpoint.host, url.endpoint.port, target}).kind !=
           requests::Verdict::kRefused;
  };
  const bool fetch = allows("git-upload-pack");
  const bool push = allows("git-receive-pack");
  const bool of_forge =
      AnyGlobMatches({"gh*_", "github_pat_", "glpat-"}, std::string(PublicPart(value))) ||
      AnyGlobMatches({"*GIT*", "GH_*"}, secret.entry.name());
  // If none allows it, the refusal should name the rules that were meant for git.
  return {secret.scope.has_rules() && (fetch || push), fetch && push, fetch, secret.entry.has_git(),
          of_forge};
}

// Most forges take any name with a token. These kinds of token need their own.
const char* UserForGit(const std::string& host, const std::string& value) {
  if (host == "bitbucket.org")
    return value.starts_with("ATATT") ? "x-bitbucket-api-token-auth" : "x-token-auth";
  if (host == "github.com" || value.starts_with("ghs_")) return "x-access-token";
  return absl::StrContains(host, "gitlab") ? "oauth2" : "git";
}

}  // namespace

WholeReply OfferToGit(const Keyring& keyring, const Settings& settings, const std::string& path) {
  WholeReply reply;
  reply.head.status = 200;
  reply.head.reason = "OK";
  const std::optional<Url> url = SplitUrl("https:/" + path);
  if (!url) return reply;
  const std::vector<SharedCredential> there = keyring.At(url->endpoint);
  std::array<bool, 5> best = {};
  for (const Settings::Placeholder& entry : settings.placeholders()) {
    const SharedCredential secret = keyring.Named(entry.name());
    if (entry.kind() != Settings::Placeholder::VARIABLE || entry.withheld() ||
        (entry.from_caller() && entry.value().empty()) || !absl::c_linear_search(there, secret))
      continue;
    const std::array<bool, 5> fitness = FitnessForGit(*secret, entry.value(), *url);
    if (!reply.body.empty() && fitness <= best) continue;
    best = fitness;
    reply.body = absl::StrCat("username=", UserForGit(url->endpoint.host, entry.value()),
                              "\npassword=", MakePlaceholder(entry.value(), entry.id()), "\n");
  }
  return reply;
}

}  // namespace spawnd::proxy
