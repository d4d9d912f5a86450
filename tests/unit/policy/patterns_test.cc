#include <gmock/gmock.h>

#include "base/text.h"
#include "policy/model/commands.h"

namespace spawnd::policy {
namespace {

TEST(PathPatterns, AStarStaysInItsStepAndTwoAreAnyNumberOfSteps) {
  using Pairs = std::vector<std::pair<const char*, const char*>>;
  for (const auto& [pattern, path] : Pairs{{"a", "a"},
                                           {"*.pem", ".pem"},
                                           {"*/k", "a/k"},
                                           {"**/*.pem", "k.pem"},
                                           {"**/*.pem", "a/b/k.pem"},
                                           {"a/**", "a"},
                                           {"a/**/b/**/c", "a/b/x/b/c"},
                                           {"**/*", "**/k"},
                                           {"*", "*.pem"}}) {
    EXPECT_TRUE(PathMatches(pattern, path)) << pattern << " " << path;
  }
  for (const auto& [pattern, path] : Pairs{{"a", "a/b"},
                                           {"b", "a/b"},
                                           {"*.pem", "a/k.pem"},
                                           {"*/k", "k"},
                                           {"a/**/c", "b/c"},
                                           {"*/k", "**/k"},
                                           {"k.pem", "*.pem"},
                                           {"?", "a"}}) {
    EXPECT_FALSE(PathMatches(pattern, path)) << pattern << " " << path;
  }
}

TEST(CommandPatterns, ARefIsOnePlainName) {
  const Profile profile = {.commands = std::vector<Strings>{Strings{"push", "{ref}"}}};
  for (const char* name : {"main", "HEAD", "agent/a+b", "refs/tags/v1.0-rc", "größe"}) {
    EXPECT_TRUE(CheckCommand(profile, {"push", name}).ok()) << name;
  }
  for (const char* name : {"", "-f", "+main", ":release", "HEAD~:main", "a:b", "refs/heads/*",
                           "^main", "a..b", "@{u}", "a b", "a\n", "/srv/x", "./x"}) {
    EXPECT_FALSE(CheckCommand(profile, {"push", name}).ok()) << name;
  }
  EXPECT_FALSE(CheckCommand(profile, {"push"}).ok());
  EXPECT_FALSE(CheckCommand(profile, {"push", "a", "b"}).ok());
}

}  // namespace
}  // namespace spawnd::policy
