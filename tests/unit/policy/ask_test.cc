// What the keys that ask for approval mean: to the parser, the proxy's rules and the comparison.

#include "absl/strings/str_join.h"
#include "policy/model/keys/comparison.h"
#include "policy/model/routes.h"
#include "policy/plan/callers.h"
#include "policy/plan/plan.h"
#include "policy/requests/scope.h"
#include "tests/unit/policy/policy_directory.h"

namespace spawnd::policy {
namespace {

class Asking : public PolicyDirectory {
 protected:
  Profile WithKeys(const std::string& keys) {
    return Load("[profiles.p]\nnetwork.mode = 'proxy'\n" + keys).profiles["p"];
  }

  Profile WithRules(const std::string& rules) {
    return WithKeys(
        "network.allow = ['h.test']\n[profiles.p.secrets.K]\nfile = 'k'\n"
        "hosts = ['h.test']\n" +
        rules);
  }

  // "passes", "asks" or "refused". With a `ref`, for a push of it.
  std::string Judged(const std::string& rules, const std::string& method, const std::string& target,
                     const std::string& ref = "") {
    const SecretSource secret = WithRules(rules).secrets["K"];
    EXPECT_THAT(problems_, testing::IsEmpty());
    const requests::Scope scope(
        {secret.requests, secret.fetch, secret.push, secret.ask, secret.ask_push});
    const requests::Request request = {method, "h.test", 443, target};
    requests::Verdict verdict = scope.Judge(request);
    if (verdict.kind == requests::Verdict::kPush) {
      verdict = scope.JudgeRef(request, ref);
      EXPECT_EQ(scope.JudgeRefs(request, {ref}).asked.contains(ref), verdict.asks);
    }
    return verdict.kind == requests::Verdict::kRefused ? "refused"
           : verdict.asks                              ? "asks"
                                                       : "passes";
  }

  std::string Gained(const std::string& before, const std::string& after) {
    const Profile had = WithKeys(before);
    const Profile has = WithKeys(after);
    const Account worker;
    const auto same = [](const std::string& path) { return path; };
    Strings words;
    for (const Gain& gain :
         GainsOver({had, worker}, {has, worker}, same, [](const Key&) { return true; }))
      words.push_back(gain.gained);
    return absl::StrJoin(words, "; ");
  }
};

TEST_F(Asking, AnEntryThatWouldNotBeAskedIsAnError) {
  for (const auto& [keys, words] : std::vector<std::pair<std::string, std::string>>{
           {"network.allow = ['*.a.test']\nnetwork.ask = ['p.a.test']",
            R"(network.allow has "*.a.test", which lets all of "p.a.test" in network.ask)"},
           {"network.allow = ['*.a.test:443']\nnetwork.ask = ['p.a.test']", "lets part of"},
           {"network.allow = ['a.test:80','a.test:443']\nnetwork.ask = ['a.test']", "lets all of"},
           {"network.allow = ['10.0.0.0/8']\nnetwork.ask = ['10.1.2.3']", "lets all of"},
           {"network.allow = ['*']\nnetwork.ask = ['8.8.8.0/24']", "lets all of"},
           {"network.deny = ['a.test']\nnetwork.ask = ['a.test:22']", "is never asked"},
           {"network.local_ports = [81]\nnetwork.ask = ['localhost:81']", "network.local_ports"},
           {"approvers.users = ['no-such-user']", "there is no user"}}) {
    WithKeys(keys);
    ExpectOneProblem(words);
  }
  for (const auto& [rules, words] : std::vector<std::pair<std::string, std::string>>{
           {"requests = ['* h.test/acme/**']\nask = ['DELETE h.test/**']",
            R"(requests has "* h.test/acme/**", which lets part of "DELETE h.test/**" in ask)"},
           {"requests = ['GET h.test/*/b*']\nask = ['GET h.test/a/*c']", "lets part of"},
           {"requests = ['GET h.test/**/b']\nask = ['GET h.test/a/**']", "lets part of"},
           {"requests = ['GET h.test/**']\nask = ['HEAD h.test/a']", "lets all of"},
           {"git.push = {'h.test/*'=['*']}\ngit.ask = {'h.test/a'=['main']}", "lets all of"},
           {"git.push = {'h.test/*'=['x']}\nask = ['POST h.test/a/**']", "git.push has"},
           {"ask = ['GRAPHQL-QUERY h.test/graphql']", R"(write "POST")"},
           {"ask = ['GET other.test/a']", "not among its"}}) {
    WithRules(rules);
    ExpectOneProblem(words);
  }
  WithKeys("secrets.K = {file='k',ask=['GET h.test/a']}");
  ExpectOneProblem("has the value itself");
}

TEST_F(Asking, ANarrowerOrSeparateEntryIsNone) {
  WithKeys(
      "network.allow = ['a.test','b.test:443']\nnetwork.ask = ['*','b.test','a.test:22']\n"
      "network.deny = ['c.test']");
  EXPECT_THAT(problems_, testing::IsEmpty());
  WithRules(
      "requests = ['GET h.test/**', 'DELETE h.test/tmp/*', 'PUT h.test/a*/x']\n"
      "ask = ['DELETE h.test/**', 'PUT h.test/b*/x']\n"
      "git.push = {'h.test/*'=['agent/*']}\ngit.ask = {'h.test/a'=['main']}");
  EXPECT_THAT(problems_, testing::IsEmpty());
}

TEST_F(Asking, WithNoOtherRuleAnyReadingIsAskedAndTheRestPasses) {
  const std::string rules = "ask = ['DELETE h.test/repos/*/app', 'GET h.test/keys']";
  for (const char* path :
       {"/repos/a/app", "/repos/a/app/", "/REPOS/a/App", "/repos/a/%61pp", "/repos/a/app;x",
        "/repos/a/app.json", "/repos%2Fa%2Fapp", "/repos/a/app?b"})
    EXPECT_EQ(Judged(rules, "DELETE", path), "asks") << path;
  for (const char* method : {"HEAD", "WEBSOCKET"})
    EXPECT_EQ(Judged(rules, method, "/keys"), "asks");
  for (const char* path : {"/repos/x/../a/app", "//repos/a/app", "/repos/a/app?_method=DELETE"})
    EXPECT_EQ(Judged(rules, "POST", path), "refused") << path;
  EXPECT_EQ(Judged(rules, "DELETE", "/repos/a/lib"), "passes");
  EXPECT_EQ(Judged(rules, "GET", "/repos/a/app"), "passes");
}

TEST_F(Asking, WithRulesTheRestIsRefused) {
  const std::string rules = "requests = ['DELETE h.test/a/tmp']\nask = ['DELETE h.test/a/**']";
  EXPECT_EQ(Judged(rules, "DELETE", "/a/tmp"), "passes");
  EXPECT_EQ(Judged(rules, "DELETE", "/a/b"), "asks");
  EXPECT_EQ(Judged(rules, "DELETE", "/A/b"), "refused");
  EXPECT_EQ(Judged(rules, "GET", "/a/b"), "refused");
}

TEST_F(Asking, APushIsAskedByItsRefs) {
  const std::string alone = "git.ask = {'h.test/app'=['main']}\n";
  const std::string ruled = alone + "git.push = {'h.test/app'=['agent/*']}";
  const std::string wide = alone + "requests = ['* h.test/**']";
  const std::string whole = "ask = ['POST h.test/app.git/git-receive-pack']\n";
  for (const auto& [rules, repository, ref, verdict] : std::vector<std::array<std::string, 4>>{
           {alone, "/app.git", "main", "asks"},
           {alone, "/APP.GIT", "main", "asks"},
           {alone, "/app", "other", "passes"},
           {alone, "/lib", "main", "passes"},
           {ruled, "/app", "main", "asks"},
           {ruled, "/app", "agent/x", "passes"},
           {ruled, "/app", "other", "refused"},
           {wide, "/app", "main", "asks"},
           {wide, "/app", "other", "refused"},
           {whole, "/app", "other", "asks"},
           {whole + "git.fetch = []", "/app.git", "other", "asks"}}) {
    EXPECT_EQ(Judged(rules, "POST", repository + "/git-receive-pack", "refs/heads/" + ref), verdict)
        << rules << repository << ref;
  }
  const std::string refs = "/app.git/info/refs?service=git-receive-pack";
  EXPECT_EQ(Judged(alone + "git.fetch = []", "GET", refs), "passes");
  EXPECT_EQ(Judged(whole + "git.fetch = []", "GET", refs), "refused");
  EXPECT_EQ(Judged(whole + "git.fetch = ['h.test/app']", "GET", refs), "passes");
  EXPECT_EQ(Judged(alone + "git.fetch = []", "PUT", "/app.git/info/lfs/objects/a"), "asks");
  EXPECT_EQ(Judged(alone, "POST", "/app.git/git-receive-pack?a"), "refused");
}

TEST_F(Asking, AnApprovedNameUnderAWildcardGetsNoPrivateAddress) {
  const Profile profile = WithKeys("network.ask = ['*', 'db.test', '10.0.0.0/8']");
  EXPECT_TRUE(NeedsApproval(profile, "10.0.0.1", 443));
  EXPECT_FALSE(NeedsApproval(profile, "127.0.0.1", 443));
  EXPECT_FALSE(NeedsApproval(profile, "no name.test", 443));
  EXPECT_EQ(KeyThatOpens(WithApproved(profile, "any.test"), "10.0.0.1", 443), nullptr);
  EXPECT_NE(KeyThatOpens(WithApproved(profile, "db.test"), "10.0.0.1", 443), nullptr);
}

TEST_F(Asking, EachStepFromRefusedToFreeWidens) {
  const std::string asked = "network.ask = ['a.test']\n";
  const std::string free = "network.allow = ['a.test']";
  EXPECT_EQ(Gained("", asked), "may now ask to connect to a.test");
  EXPECT_EQ(Gained(asked, free), "may now connect to a.test");
  EXPECT_EQ(Gained(free, asked), "");
  EXPECT_EQ(Gained("ask = true", ""), "no longer needs approval for each spawn");
  EXPECT_EQ(Gained("", "ask = true\napprovers.users = [7]"), "");
  EXPECT_EQ(Gained(asked + "approvers.users = [7]", asked + "approvers = {users=[7],groups=[7]}"),
            "may now be approved by the group 7");
  EXPECT_EQ(Gained(asked + "approvers.groups = [7]", asked),
            "may now be approved by the broker's owner");
  EXPECT_EQ(Gained(asked + "approvers.users = [7, 8]", asked + "approvers.users = [8]"), "");
}

TEST_F(Asking, OnlyAnotherUserOutsideAnySandboxApproves) {
  Policy policy = Load("[profiles.p]\napprovers.groups = [50]\n[profiles.q]");
  const BrokerConfig system = {.system = true};
  const Caller member = {.uid = 7, .gid = 7, .groups = {50}};
  EXPECT_TRUE(MayApprove(policy, member, "p", 8, system));
  EXPECT_FALSE(MayApprove(policy, member, "p", 7, system));
  EXPECT_FALSE(MayApprove(policy, member, "q", 8, system));
  Caller inside = member;
  inside.parent = std::make_shared<SpawnPlan>();
  EXPECT_FALSE(MayApprove(policy, inside, "p", 8, system));
  inside = member;
  inside.escaped = true;
  EXPECT_FALSE(MayApprove(policy, inside, "p", 8, system));
  const Caller root;
  EXPECT_TRUE(MayApprove(policy, root, "q", 8, system));
  EXPECT_FALSE(MayApprove(policy, root, "q", 0, system));
  EXPECT_FALSE(MayApprove(policy, root, "p", 8, system));
  EXPECT_TRUE(MayApprove(policy, root, "q", 0, BrokerConfig()));
  policy.departures.emplace(7, 50);
  EXPECT_FALSE(MayApprove(policy, member, "p", 8, system));
}

}  // namespace
}  // namespace spawnd::policy
