#include <gmock/gmock.h>

#include "tests/unit/policy/policy_directory.h"

namespace spawnd::policy {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

using Callers = PolicyDirectory;
using RunAs = PolicyDirectory;
using Cases = std::vector<std::pair<std::string, std::string>>;

TEST_F(Callers, RulesTakeNamesAndNumbers) {
  Write("i.toml", "[profiles.work]");
  const std::vector<CallerRule> rules = Load(R"(include = ["i.toml"]
[[callers]]
users = ["root", 4294967294]
profiles = ["work", "review-*"]
[[callers]]
groups = [54321, "root"]
profiles = ["*"]
concurrent = 2)")
                                            .callers.value_or(std::vector<CallerRule>());
  ASSERT_THAT(problems_, IsEmpty());
  ASSERT_EQ(rules.size(), 2);
  EXPECT_THAT(rules[0].users, ElementsAre(0, 4294967294));
  EXPECT_THAT(rules[0].profiles, ElementsAre("work", "review-*"));
  EXPECT_EQ(rules[0].concurrent, std::nullopt);
  EXPECT_THAT(rules[1].groups, ElementsAre(54321, 0));
  EXPECT_EQ(rules[1].concurrent, 2);
}

TEST_F(Callers, AnEmptyListDiffersFromNone) {
  EXPECT_FALSE(Load("").callers.has_value());
  EXPECT_THAT(Load("callers = []").callers, testing::Optional(IsEmpty()));
}

TEST_F(Callers, AMistakeIsReportedOnce) {
  const Cases cases = {
      {"{ users = ['no-such-user'], profiles = [] }", R"(no user "no-such-user")"},
      {"{ groups = ['no-such-group'], profiles = [] }", R"(no group "no-such-group")"},
      {"{ users = ['0'], profiles = [] }", "a number with no quotes"},
      {"{ users = [-1], profiles = [] }", "from 0 to"},
      {"{ users = [4294967295], profiles = [] }", "from 0 to"},
      {"{ groups = [4294967296], profiles = [] }", "from 0 to"},
      {"{ users = [true], profiles = [] }", "a name in quotes"},
      {"{ users = 'root', profiles = [] }", "expected a list"},
      {"{ user = ['root'], profiles = [] }", R"(did you mean "users"?)"},
      {"{ profiles = [] }", "matches nobody"},
      {"{ users = [], groups = [], profiles = [] }", "matches nobody"},
      {"{ users = [1] }", R"(needs "profiles")"},
      {"{ users = [1], profiles = ['gone'] }", R"(no profile "gone")"},
      {"{ users = [1], profiles = [''] }", "a profile's name"},
      {"{ users = [1], profiles = [], concurrent = -1 }", "positive whole number"},
      {"'root'", "expected a table"},
  };
  for (const auto& [rule, message] : cases) {
    SCOPED_TRACE(rule);
    Load("callers = [" + rule + "]");
    ExpectOneProblem(message);
  }
  Load("[callers]\nusers = [1]");
  ExpectOneProblem("double brackets");
}

TEST_F(Callers, AnIncludedFileCannotGrant) {
  Write("i.toml", "[[callers]]\nusers = [1]\nprofiles = ['*']");
  Load("include = ['i.toml']");
  ExpectOneProblem(R"(only the main policy file may have "callers")");
}

TEST_F(Callers, AProfileInAnUnreadableFileIsNotCalledMissing) {
  Load("include = ['i.toml']\ncallers = [{ users = [1], profiles = ['there'] }]");
  ExpectOneProblem("cannot open");
}

TEST_F(RunAs, ANameOrUidGivesTheAccountAndIsInherited) {
  const Account nobody = FindUser("nobody").value_or(Account());
  ASSERT_NE(nobody.uid, 0);
  system_ = true;
  Policy policy = Load(
      absl::StrCat("[profiles]\na.run_as = 'nobody'\nb.extends = 'a'\nc.run_as = ", nobody.uid));
  ASSERT_THAT(problems_, IsEmpty());
  for (const char* name : {"a", "b", "c"}) EXPECT_TRUE(policy.profiles[name].run_as == nobody);
}

TEST_F(RunAs, RootAndStrangersAreRefused) {
  system_ = true;
  const Cases cases = {{"'root'", "never runs as root"},
                       {"0", "never runs as root"},
                       {"4294967296", "from 0 to"},
                       {"'no-such-user'", "there is no user"},
                       {"4123456789", "there is no user"}};
  for (const auto& [user, message] : cases) {
    SCOPED_TRACE(user);
    Load("profiles.p.run_as = " + user);
    ExpectOneProblem(message);
  }
}

}  // namespace
}  // namespace spawnd::policy
