#include <gmock/gmock.h>

#include "tests/unit/policy/policy_directory.h"

namespace spawnd::policy {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

using AgentFilter = PolicyDirectory;
using Cases = std::vector<std::pair<std::string, std::string>>;

constexpr char kFingerprint[] = "SHA256:abcdefghijklmnopqrstuvwxyzABCDEFGHIJ0123+/A";

TEST_F(AgentFilter, EveryKeyReachesTheProfile) {
  Policy policy = Load(absl::StrCat(R"([profiles.p.ssh_agent]
mode = "filter"
hosts = ["Git@GitHub.com", "10.0.0.1:2222", "a@corp@[::1]", "[FE80::1]:65535"]
sign = ["git", "file@example.com"]
keys = ["id.pub", "~/.ssh/b.pub", ")",
                                    kFingerprint, "\"]"));
  ASSERT_THAT(problems_, IsEmpty());
  const SshAgent expected = {.mode = SshAgent::Mode::kFilter,
                             .fingerprints = {kFingerprint},
                             .key_files = {Path("id.pub"), "~/.ssh/b.pub"},
                             .hosts = std::vector<Login>{{"Git", "github.com", 22},
                                                         {"", "10.0.0.1", 2222},
                                                         {"a@corp", "::1", 22},
                                                         {"", "fe80::1", 65535}},
                             .sign = {"git", "file@example.com"}};
  EXPECT_TRUE(policy.profiles["p"].ssh_agent == expected);
}

TEST_F(AgentFilter, AChildsListsReplaceItsParents) {
  Policy policy = Load(absl::StrCat("[profiles]\nbase.ssh_agent.keys = ['", kFingerprint, R"(']
on = { extends = "base", ssh_agent.mode = "filter" }
narrow = { extends = "on", ssh_agent = { keys = ["/k"], hosts = [] } }
off = { extends = "narrow", ssh_agent.mode = "off" })"));
  ASSERT_THAT(problems_, IsEmpty());
  EXPECT_EQ(policy.profiles["on"].ssh_agent.fingerprints, Strings{kFingerprint});
  EXPECT_FALSE(policy.profiles["on"].ssh_agent.hosts.has_value());
  const SshAgent narrow = {
      .mode = SshAgent::Mode::kFilter, .key_files = {"/k"}, .hosts = std::vector<Login>()};
  EXPECT_TRUE(policy.profiles["narrow"].ssh_agent == narrow);
}

TEST_F(AgentFilter, AMistakeIsReportedOnceAndQuotesNoValue) {
  Cases cases = {
      {"mode = 'filter'", R"(needs "keys")"},
      {"mode = 'filter', keys = []", R"(needs "keys")"},
      {"mode = 'filtre', keys = ['k'], hosts = []", R"(or "filter")"},
      {"mode = 'filter', keys = ['SHA256:canary']", "43 base64 digits"},
      {absl::StrCat("mode = 'filter', keys = ['", kFingerprint, "=']"), "43 base64 digits"},
      {"mode = 'filter', keys = ['MD5:aa:bb']", "-E sha256"},
      {"mode = 'filter', keys = ['ssh-ed25519 AAAAcanary']", "a key itself"},
      {"mode = 'filter', keys = ['k'], sign = ['']", "cannot be empty"},
      {"mode = 'filter', keys = ['k'], sign = ['*']", "no wildcards"},
      {"mode = 'filter', keys = ['k'], hosts = ['*.canary']", "no wildcards"},
      {"mode = 'filter', keys = ['k'], hosts = ['ssh://canary']", "not a URL"},
  };
  for (const std::string host : {"", "@h", "u@", "h:", "h:0", "h:65536", "h:+22", "h:repo", "::1",
                                 "[::1", "[::1]22", "[h]", "a b", "a,b", "u:canary@h"}) {
    cases.emplace_back("mode = 'filter', keys = ['k'], hosts = ['" + host + "']",
                       "[USER@]HOST[:PORT]");
  }
  for (const std::string key : {"keys = ['k']", "hosts = []", "sign = ['git']"}) {
    cases.emplace_back(key, "while the agent is off");
    cases.emplace_back("mode = 'forward', " + key, "restricts nothing");
  }
  for (const auto& [settings, message] : cases) {
    SCOPED_TRACE(settings);
    Load("[profiles]\nchild.extends = 'p'\np.ssh_agent = { " + settings + " }");
    ExpectOneProblem(message);
    EXPECT_THAT(refusal_, Not(HasSubstr("canary")));
  }
}

TEST_F(AgentFilter, ForwardCannotDropAnInheritedRestriction) {
  for (const std::string parent :
       {"mode = 'filter', keys = ['k'], hosts = ['h']", "hosts = []", "sign = ['git']"}) {
    SCOPED_TRACE(parent);
    Load("[profiles]\nbase.ssh_agent = { " + parent + R"( }
middle.extends = "base"
wide = { extends = "middle", ssh_agent.mode = "forward" }
below.extends = "wide")");
    ExpectOneProblem(R"(profiles.wide.ssh_agent.mode: "forward" would drop the inherited)");
  }
  Load(R"([profiles]
base.ssh_agent.mode = "forward"
child = { extends = "base", ssh_agent.hosts = ["h"] })");
  ExpectOneProblem("restricts nothing");
}

}  // namespace
}  // namespace spawnd::policy
