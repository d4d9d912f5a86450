#include <gmock/gmock.h>

#include "tests/unit/policy/policy_directory.h"

namespace spawnd::policy {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

using PolicyKeys = PolicyDirectory;
using Extends = PolicyDirectory;
using Cases = std::vector<std::pair<std::string, std::string>>;

TEST_F(PolicyKeys, EveryKeyReachesTheProfile) {
  Policy policy = Load(R"([profiles.work]
description = "Work"
commands = [["git", "*"], ["make", "..."]]
may_spawn = ["work", "ci-*"]
secrets.A = { file = "a.txt", id = "a", cache = "5m" }
secrets.B.command = ["pass", "show", "~/b"]
secrets.C.command = ["./get", "c"]
ssh_agent = { mode = "forward", socket = "~/agent", known_hosts = [] }
git = { guard = false, settings = "none", name = "Bot", email = "b@b.test" }
network.mode = "host"
syscalls = { allow = ["@debug", "bpf"], deny = ["mkdirat"] }
limits = { timeout = "1d1h30m", concurrent = 3, tmp = "64M" }
backend.type = "local"
[profiles.work.workspace]
roots = ["~/", "/src//x/"]
writable = false
read_only = ["./.git/"]
hide = [".env", "**/*.pem"]
show = ["./.env.*"]
shared_with = ["undefined", "ci-*"]
[profiles.work.env]
files = ["work.env", "../up.env"]
allow = ["AWS_*"]
require = ["A"]
set = { EDITOR = "vi" }
path = ["~/a/../bin"]
inherit = ["TZ"]
from_caller = ["*"]
unset = ["LANG"]
[profiles.work.filesystem]
read = ["/opt", { from = "/a", to = "/b/" }]
write = [{ from = "~/.c-work", to = "~/.c" }]
home_files = { ".gitconfig" = "git" }
hide = ["/opt/x"]
home = "private"
tmp = "profile"
)");
  ASSERT_THAT(problems_, IsEmpty());
  const Profile expected = {
      .name = "work",
      .description = "Work",
      .commands = std::vector<Strings>{Strings{"git", "*"}, Strings{"make", "..."}},
      .may_spawn = {"work", "ci-*"},
      .env = {.files = {Path("work.env"), "/tmp/up.env"},
              .allow = {"AWS_*"},
              .require = {"A"},
              .set = {{"EDITOR", "vi"}},
              .path = {"~/bin"},
              .inherit = {"TZ"},
              .from_caller = {"*"},
              .unset = {"LANG"}},
      .secrets =
          {{"A", {.file = Path("a.txt"), .directory = dir_, .id = "a", .cache = absl::Minutes(5)}},
           {"B", {.command = {"pass", "show", "~/b"}, .directory = dir_}},
           {"C", {.command = {Path("get"), "c"}, .directory = dir_}}},
      .ssh_agent = {SshAgent::Mode::kForward, "~/agent", Strings()},
      .workspace = {{"~", "/src/x"},
                    false,
                    {".git"},
                    {".env", "**/*.pem"},
                    {".env.*"},
                    {"undefined", "ci-*"}},
      .git = {false, "none", "Bot", "b@b.test"},
      .filesystem = {.read = {{"/opt", ""}, {"/a", "/b"}},
                     .write = {{"~/.c-work", ".c"}},
                     .home_files = {{Path("git"), ".gitconfig"}},
                     .hide = {"/opt/x"},
                     .home = Lifetime::kPrivate,
                     .tmp = Lifetime::kProfile},
      .network = {Network::Mode::kHost},
      .syscalls = {{"@debug", "bpf"}, {"mkdirat"}},
      .limits = {absl::Minutes(25 * 60 + 30), 3, std::nullopt, 64 << 20},
  };
  EXPECT_TRUE(policy.profiles["work"] == expected);
}

TEST_F(PolicyKeys, EmptyAndBuiltinProfilesGrantOnlyWhatTheySay) {
  EXPECT_TRUE(Load("[profiles.p]").profiles["p"] == Profile{.name = "p"});
  const Profile builtin = BuiltinPolicy().profiles.at(kBuiltinProfile);
  EXPECT_TRUE(builtin == Load("[profiles.builtin]\ndescription = '" + builtin.description + R"('
workspace.roots = ["/"]
filesystem.home = "private")")
                             .profiles["builtin"]);
}

TEST_F(PolicyKeys, AMistakeIsReportedOnceAndQuotesNoValue) {
  const Cases cases = {
      {"env.alow = []", R"(:3:5: unknown key "alow" in [profiles.p.env]; did you mean "allow"?)"},
      {"netwrok.mode = 'host'", R"(did you mean "network"?)"},
      {"alow = []", R"(did you mean "env.allow" or "network.allow" or "syscalls.allow"?)"},
      {"timeout = '1s'", R"(did you mean "limits.timeout"?)"},
      {"limits.zzz = 1", "the keys here are timeout, concurrent"},
      {"limits.concurrent = 0", "positive whole number"},
      {"limits.concurrent = '4'", "positive whole number"},
      {"secrets.A = { file = 'f', cache = true }", "positive duration"},
      {"may_spawn = ['gone']", R"(no profile "gone")"},
      {"may_spawn = ['canary?']", "a profile's name"},
      {"run_as = 'nobody'", "only a system broker"},
      {"env = 'canary'", ":3:7: profiles.p.env: expected a table"},
      {"env.files = 'canary'", "expected a list"},
      {"env.set.A = 1", "expected a string"},
      {R"(env.set.A = "canary\u0000")", "NUL"},
      {"env.set.A = '" + std::string(kMaxVariableBytes, 'x') + "'", "128 KiB"},
      {"env.set.'A=canary' = ''", "a variable's name"},
      {"env.inherit = ['A=canary']", "a variable's name"},
      {"env.allow = ['']", "a variable's name"},
      {"env.unset = ['SSH_AUTH_SOCK']", "ssh_agent"},
      {"env.set.SSH_AUTH_SOCK = 'canary'", "ssh_agent"},
      {"secrets.SSH_AUTH_SOCK.file = 'f'", "ssh_agent"},
      {"env.path = ['/a:/b']", R"(cannot hold ":")"},
      {"env.files = ['']", "cannot be empty"},
      {"env.files = ['~canary/x']", "~user"},
      {"env.files = ['~/../x']", "cannot lead out"},
      {"filesystem.hide = ['$HOME/x']", "not expanded"},
      {"secrets.A = 'canary'", "expected a table"},
      {"secrets.A = { id = 'a' }", "exactly one"},
      {"secrets.A = { file = 'f', command = ['c'] }", "exactly one"},
      {"secrets.A.command = 'echo canary'", "list of words"},
      {"commands = [[]]", "list of words"},
      {"commands = ['git']", "list of words"},
      {"commands = [['']]", "cannot be empty"},
      {"workspace.writable = 'no'", "true or false"},
      {"workspace.read_only = ['*.env']", "literal paths"},
      {"workspace.hide = ['../*']", "relative to the workspace"},
      {"workspace.show = ['/canary/.env']", "relative to the workspace"},
      {"workspace.shared_with = ['canary?']", "a profile's name"},
      {"git.guard = 'canary'", "true or false"},
      {"git.settings = 'canary'", R"("none")"},
      {"git.email = '<canary>'", "one line"},
      {R"(git.name = "canary\n")", "one line"},
      {"network.publish_to = 'canary'", R"("caller" or "all")"},
      {"network = { mode = 'host', publish_to = 'all' }", "publish_to"},
      {"limits.tmp = 4096", "size"},
      {"filesystem.hide = ['/a/*']", "literal paths"},
      {"workspace.hide = ['/etc']", "relative to the workspace"},
      {"workspace.hide = ['~/x']", "relative to the workspace"},
      {"workspace.read_only = ['a/../..']", "relative to the workspace"},
      {"workspace.read_only = ['.']", "relative to the workspace"},
      {"filesystem.read = [{ from = '/a', to = 'b/../c' }]", R"(cannot hold "..")"},
      {"filesystem.read = [{ from = '/a', to = '~' }]", "whole home"},
      {"filesystem.read = [{ to = 'b' }]", R"(needs "from")"},
      {"filesystem.home_files = { '/a' = '/b' }", "relative to the worker's home"},
      {"filesystem.home_files = { a = '/b', './a' = '/c' }", "the same file"},
      {"filesystem.home = 'canary'", R"(expected "private" or "profile")"},
      {"ssh_agent.socket = '/s'", "while the agent is off"},
      {"ssh_agent = { mode = 'off', known_hosts = [] }", "while the agent is off"},
      {"syscalls.allow = ['canary']", "system call"},
      {"syscalls.allow = ['keyctl']", "never"},
      {"syscalls.allow = ['mount']", "@nested"},
      {"syscalls.allow = ['clone3']", "@nested"},
      {"syscalls.allow = ['ioctl']", "already allowed"},
      {"syscalls.deny = ['execve']", "execve"},
      {"limits.timeout = 30", "positive duration"},
      {"limits.timeout = '30'", "positive duration"},
      {"limits.timeout = '0s'", "positive duration"},
      {"limits.timeout = 'inf'", "positive duration"},
      {"limits.timeout = '1d-1h'", "positive duration"},
      {"limits.timeout = '1m1d'", "positive duration"},
      {"[profiles.'../x']", "cannot name a profile"},
      {"[profiles.'']", "cannot name a profile"},
      {"[profiles." + std::string(65, 'a') + "]", "at most 64"},
  };
  for (const auto& [line, message] : cases) {
    SCOPED_TRACE(line.substr(0, 80));
    Load("[profiles.p]\n" + line + "\n[profiles.child]\nextends = 'p'");
    ExpectOneProblem(message);
    EXPECT_THAT(refusal_, Not(HasSubstr("canary")));
  }
}

TEST_F(PolicyKeys, SyntaxErrorsQuoteNoText) {
  for (const std::string line :
       {"A = ZZZ", "A = tZZZ", "A = iZZZ", "A = 'ZZZ", "A = 'a'ZZZ", R"(A = "\ZZZ")", "A = 777ZZZ",
        "A = 0x777ZZZ", "A = 77777777777777777777777", "A = 7777e7777", "A = 7777-77-77",
        "ZZZ = 1\nZZZ = 2", "ZZZ ZZZ", "A = { B = 'b' ZZZ }", "A = ['a' ZZZ]", "[[[ZZZ", "[=ZZZ"}) {
    SCOPED_TRACE(line);
    Load("[profiles.p.env.set]\n" + line + "\n");
    ExpectOneProblem("invalid TOML");
    EXPECT_EQ(refusal_.find_first_of("Z7", refusal_.find("invalid")), std::string::npos)
        << refusal_;
  }
}

TEST_F(PolicyKeys, AllProblemsAreListedInOrder) {
  Write("policy.toml", "g=1\nf=1\ne=1\nd=1\nc=1\nversion=2\na=1\n");
  Load();
  ASSERT_EQ(problems_.size(), 7);
  EXPECT_THAT(problems_[0], HasSubstr(":1:1: unknown key \"g\""));
  EXPECT_THAT(problems_[5], HasSubstr("only version = 1"));
  EXPECT_THAT(refusal_, HasSubstr("and 2 more"));
  Write("policy.toml", "");
  Load();
  ExpectOneProblem("no version");
}

TEST_F(Extends, TablesMergeWhileListsAndSecretsReplace) {
  Write("d/base.toml", R"([profiles.base]
commands = [["git"]]
env = { files = ["base.env"], allow = ["A"], set = { X = "1", Y = "1" } }
secrets = { S = { file = "s", id = "old" }, T = { file = "t" } }
filesystem.home_files = { a = "/1", b = "/1" }
workspace.hide = [".env"])");
  Profile child = Load(R"(include = ["d/base.toml"]
[profiles.a]
extends = "base"
commands = []
env = { allow = ["B"], set = { Y = "2" } }
secrets.S.command = ["get"]
filesystem.home_files = { b = "/2" })")
                      .profiles["a"];
  ASSERT_THAT(problems_, IsEmpty());
  const Profile expected = {
      .name = "a",
      .commands = std::vector<Strings>(),
      .env = {.files = {Path("d/base.env")}, .allow = {"B"}, .set = {{"X", "1"}, {"Y", "2"}}},
      .secrets = {{"S", {.command = {"get"}, .directory = dir_}},
                  {"T", {.file = Path("d/t"), .directory = Path("d")}}},
      .workspace = {.hide = {".env"}},
      .filesystem = {.home_files = {{"/1", "a"}, {"/2", "b"}}},
  };
  EXPECT_TRUE(child == expected);
}

TEST_F(Extends, AgentSettingsMayWaitForAChildOrBeTurnedOff) {
  Policy policy = Load(R"([profiles]
base = { ssh_agent.socket = "/s" }
middle = { extends = "base" }
on = { extends = "middle", ssh_agent.mode = "forward" }
off = { extends = "on", ssh_agent.mode = "off" })");
  ASSERT_THAT(problems_, IsEmpty());
  EXPECT_EQ(policy.profiles["on"].ssh_agent.socket, "/s");
  EXPECT_EQ(policy.profiles["off"].ssh_agent.mode, SshAgent::Mode::kOff);
}

TEST_F(Extends, ABrokenChainIsReportedOnce) {
  const auto chain = [](int links) {
    std::string text = "[profiles.p0]\n";
    for (int i = 1; i <= links; ++i) {
      absl::StrAppend(&text, "[profiles.p", i, "]\nextends = 'p", i - 1, "'\n");
    }
    return text;
  };
  EXPECT_EQ(Load(chain(16)).profiles.size(), 17);
  const Cases cases = {
      {chain(17), "limit of 16"},
      {chain(9999), "limit of 16"},
      {"[profiles]\na.extends = 'a'", "cycle"},
      {"[profiles]\na.extends = 'b'\nb.extends = 'c'\nc.extends = 'b'", "cycle"},
      {"[profiles]\na.extends = 'gone'\nb.extends = 'a'", R"(no profile "gone")"},
  };
  for (const auto& [text, message] : cases) {
    Load(text);
    EXPECT_THAT(problems_, ElementsAre(HasSubstr(message)));
  }
}

}  // namespace
}  // namespace spawnd::policy
