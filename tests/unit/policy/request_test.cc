#include <gmock/gmock.h>

#include "base/refusal.h"
#include "policy/model/commands.h"
#include "policy/model/env/environment.h"

namespace spawnd::policy {
namespace {

using namespace std::string_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using Plain = std::map<std::string, std::string>;

struct Inputs {
  Plain base;
  Plain broker;
  Plain offered;
  Strings files;
  Plain secrets;
};

Variables ToVariables(const Plain& plain) {
  Variables variables;
  for (const auto& [name, value] : plain) variables[name] = Secret(value);
  return variables;
}

absl::StatusOr<Environment> Build(Profile profile, const Inputs& inputs) {
  const Variables broker = ToVariables(inputs.broker);
  const Variables offered = ToVariables(inputs.offered);
  EnvironmentSources sources = {&broker, &offered, {}, ToVariables(inputs.secrets)};
  for (const std::string& text : inputs.files) sources.files.emplace_back(text);
  profile.env.files.resize(inputs.files.size(), "/p.env");
  return BuildEnvironment(profile, inputs.base, sources);
}

// The environment's block with ";" for each NUL, or the refusal.
std::string Block(const Profile& profile, const Inputs& inputs) {
  const absl::StatusOr<Environment> environment = Build(profile, inputs);
  if (!environment.ok()) return environment.status().ToString();
  std::string block(environment->ToBlock().Reveal());
  std::replace(block.begin(), block.end(), '\0', ';');
  return block;
}

TEST(Environment, LaterLayersWin) {
  const Profile profile = {.env = {.allow = {"D", "E", "F", "G"},
                                   .set = {{"F", "set"}},
                                   .inherit = {"B", "C"},
                                   .from_caller = {"C"},
                                   .unset = {"G*"}},
                           .secrets = {{"E", {}}, {"F", {}}}};
  const Inputs inputs = {
      .base = {{"A", "base"}, {"B", "base"}, {"D", "base"}, {"GONE", "base"}},
      .broker = {{"A", "broker"}, {"B", "broker"}, {"C", "broker"}, {"X", "broker"}},
      .offered = {{"C", "caller"}},
      .files = {"X=file\nD=first\nE=file\nG=file\nUNUSED=${U}", "D=${X}2"},
      .secrets = {{"E", "secret"}, {"F", "secret"}}};
  ASSERT_EQ(Block(profile, inputs), "A=base;B=broker;C=caller;D=file2;E=secret;F=set;");
  EXPECT_THAT(Build(profile, inputs)->secret_names, ElementsAre("D", "E"));
}

TEST(Environment, MissingValueIsAbsentNotInherited) {
  const Inputs inputs = {.broker = {{"TOKEN", "host"}}, .files = {""}};
  EXPECT_EQ(Block({.env = {.inherit = {"TOKEN"}}}, inputs), "TOKEN=host;");
  EXPECT_EQ(Block({.env = {.allow = {"TOK*"}, .inherit = {"TOKEN"}}}, inputs), "");
}

TEST(Environment, NoGlobTouchesTheAgentOrTakesSpawndsOwnNames) {
  const Plain outer = {{"SSH_AUTH_SOCK", "x"}, {"SPAWND_PROFILE", "x"}, {"SPAWND_SOCKET", "x"}};
  EXPECT_EQ(Block({.env = {.inherit = {"*"}}}, {.broker = outer}), "");
  EXPECT_EQ(Block({.env = {.allow = {"*"}}}, {.files = {"SSH_AUTH_SOCK=x\nA=1"}}), "A=1;");
  EXPECT_EQ(Block({.env = {.unset = {"*"}}}, {.base = outer}), "SSH_AUTH_SOCK=x;");
}

TEST(Environment, CallerMayOfferOnlyWhatTheProfileLeavesToIt) {
  const Profile open = {.env = {.allow = {"AWS_*"}, .from_caller = {"*"}}, .secrets = {{"S", {}}}};
  EXPECT_TRUE(CheckOffered(open, "A").ok());
  EXPECT_EQ(ReasonOf(CheckOffered({}, "A")), "VARIABLE_NOT_ALLOWED");
  for (const char* name : {"AWS_KEY", "S", "SSH_AUTH_SOCK", "SPAWND_PROFILE", "", "A=canary"}) {
    EXPECT_EQ(ReasonOf(CheckOffered(open, name)), "VARIABLE_NOT_ALLOWED") << name;
    EXPECT_THAT(CheckOffered(open, name).ToString(), Not(HasSubstr("canary")));
  }
}

TEST(Environment, PathEntriesStayInFront) {
  const Inputs inputs = {.base = {{"PATH", "/h/bin:/bin"}}, .broker = {{"PATH", "/b"}}};
  EXPECT_EQ(Block({.env = {.path = {"~/bin"}}}, inputs), "PATH=/h/bin:/bin;");
  EXPECT_EQ(Block({.env = {.set = {{"PATH", "/s"}}}}, inputs), "PATH=/s;");
  EXPECT_EQ(Block({.env = {.set = {{"PATH", "/s"}}, .path = {"~/bin"}}}, inputs),
            "PATH=/h/bin:/s;");
  EXPECT_EQ(Block({.env = {.set = {{"PATH", ""}}, .path = {"~/bin"}}}, inputs), "PATH=/h/bin;");
  EXPECT_EQ(Block({.env = {.path = {"~/bin"}, .inherit = {"PATH"}}}, inputs), "PATH=/h/bin:/b;");
  EXPECT_EQ(Block({.env = {.path = {"~/bin"}, .unset = {"PATH"}}}, inputs), "");
}

TEST(Environment, ARefusalGivesItsReasonAndNoValue) {
  const Profile file = {.env = {.allow = {"T"}, .require = {"T"}}};
  const Profile secret = {.secrets = {{"T", {}}}};
  const Profile caller = {.env = {.from_caller = {"T"}}};
  EXPECT_EQ(Block(file, {.files = {"T=1"}}), "T=1;");
  const auto expect = [](const Profile& profile, const Inputs& inputs, const char* reason,
                         const char* message) {
    const absl::Status status = Build(profile, inputs).status();
    EXPECT_EQ(ReasonOf(status), reason) << message;
    EXPECT_THAT(status.ToString(), testing::AllOf(HasSubstr(message), Not(HasSubstr("canary"))));
  };
  expect(file, {.files = {"U=canary"}}, "VARIABLE_REQUIRED", "T, which is not set");
  expect(file, {.files = {"T="}}, "VARIABLE_REQUIRED", "empty; give it a value in /p.env");
  expect({.env = {.require = {"T"}, .unset = {"T"}}}, {.base = {{"T", "canary"}}},
         "VARIABLE_REQUIRED", "env.unset");
  expect(file, {.broker = {{"U", "1"}}, .files = {"T=${U}canary"}}, "SOURCE_UNAVAILABLE",
         "p.env:1");
  expect(secret, {}, "SOURCE_UNAVAILABLE", "secret T");
  expect(secret, {.secrets = {{"T", "canary\0"s}}}, "SOURCE_UNAVAILABLE", "\"T\" holds a NUL");
  expect(secret, {.secrets = {{"T", std::string(kMaxVariableBytes - 2, 'x')}}}, "LIMIT_EXCEEDED",
         "\"T\" is past the limit of 128 KiB");
  expect(caller, {.offered = {{"U", "canary"}}}, "VARIABLE_NOT_ALLOWED", "env.from_caller");
  expect(caller, {.offered = {{"T", "canary\0X=1"s}}}, "INVALID_REQUEST", "NUL");
}

absl::Status Check(const Strings& pattern, const Strings& argv) {
  return CheckCommand({.name = "p", .commands = std::vector<Strings>(1, pattern)}, argv);
}

TEST(Commands, PatternsMatchWholeArguments) {
  const struct {
    Strings pattern;
    Strings argv;
    bool allowed;
  } cases[] = {
      {{"git"}, {"git"}, true},
      {{"git"}, {"/tmp/git"}, false},
      {{"git"}, {"git", "x"}, false},
      {{"git", "*"}, {"git", "x"}, true},
      {{"git", "*"}, {"git"}, false},
      {{"git", "*"}, {"git", "-x"}, false},
      {{"git", "a*"}, {"git", "ab"}, false},
      {{"make", "..."}, {"make"}, true},
      {{"make", "..."}, {"make", "-j", "all"}, true},
      {{"a", "...", "b", "*"}, {"a", "b", "-x", "b", "y"}, true},
      {{"a", "...", "b", "*"}, {"a", "b", "y", "b", "-x"}, false},
      {{"...", "b", "...", "c"}, {"c", "b", "c"}, true},
      {{"...", "b", "...", "c"}, {"c", "b"}, false},
  };
  for (const auto& c : cases) {
    EXPECT_EQ(Check(c.pattern, c.argv).ok(), c.allowed) << testing::PrintToString(c.argv);
  }
  EXPECT_TRUE(CheckCommand({}, {"any"}).ok());
  EXPECT_FALSE(CheckCommand({.commands = std::vector<Strings>()}, {"any"}).ok());
}

TEST(Commands, TheLargestRequestIsAnswered) {
  Strings pattern;
  for (int i = 0; i < 50; ++i) pattern.insert(pattern.end(), {"...", "a"});
  pattern.emplace_back("b");
  EXPECT_FALSE(Check(pattern, Strings(1 << 20, "a")).ok());
}

TEST(Commands, ARefusalQuotesOnlyTheProgram) {
  const absl::Status status = Check({"git"}, {"curl", "canary"});
  EXPECT_EQ(ReasonOf(status), "COMMAND_NOT_ALLOWED");
  EXPECT_THAT(status.ToString(), testing::AllOf(HasSubstr("curl"), HasSubstr("profiles.p.commands"),
                                                Not(HasSubstr("canary"))));
}

}  // namespace
}  // namespace spawnd::policy
