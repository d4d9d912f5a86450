// A reload that narrows nothing stops nothing, and one that takes away what a spawn has stops it.

#include "policy/plan/revocation.h"

#include <random>

#include "absl/strings/str_replace.h"
#include "base/text.h"
#include "policy/model/keys/live.h"
#include "tests/unit/policy/policy_directory.h"

namespace spawnd::policy {
namespace {

// Ways to write some keys, each wider than the one before it. They are ranked here, and not by the
// code under test.
struct Ladder {
  const char* loss;  // What a spawn loses by any step down. Null if it has no use for the width.
  Strings rungs;
};

const Ladder kLadders[] = {
    {"command",
     {"commands = [['git','log']]", "commands = [['git','{ref}']]", "commands = [['git','*']]",
      "commands = [['git','...']]", ""}},
    {nullptr, {"", "may_spawn = ['p']", "may_spawn = ['*']"}},
    {"secrets",
     {"", "env.files = ['~/1.env']\nenv.allow = ['A']",
      "env.files = ['~/1.env']\nenv.allow = ['A*']",
      "env.files = ['~/1.env','~/2.env']\nenv.allow = ['A*']"}},
    {"secrets",
     {"", "secrets.S = {file='~/token',hosts=['a.x.test:443']}",
      "secrets.S = {file='~/token',hosts=['a.x.test']}",
      "secrets.S = {file='~/token',hosts=['*.x.test']}", "secrets.S.file = '~/token'"}},
    {"secrets",
     {"secrets.R = {GUARDED,requests=[]}", "secrets.R = {GUARDED,requests=['HEAD a.x.test:443/a']}",
      "secrets.R = {GUARDED,requests=['GET a.x.test/*']}",
      "secrets.R = {GUARDED,requests=['* a.x.test/**']}", "secrets.R = {GUARDED,exclusive=true}",
      "secrets.R = {GUARDED}", "secrets.R = {GUARDED,swap_in=['path']}"}},
    {"secrets",
     {"secrets.G = {GUARDED,git.fetch=['a.x.test/a/b']}",
      "secrets.G = {GUARDED,git.fetch=['a.x.test/a/*']}",
      "secrets.G = {GUARDED,git.fetch=['a.x.test/**'],git.push={'a.x.test/a'=['refs/heads/x']}}",
      "secrets.G = {GUARDED,git.fetch=['a.x.test/**'],git.push={'a.x.test/*'=['*']}}"}},
    {"command", {"ask = true", ""}},
    {"secrets",
     {"secrets.K = {GUARDED,requests=[]}",
      "secrets.K = {GUARDED,requests=[],ask=['PUT a.x.test/a']}",
      "secrets.K = {GUARDED,requests=[],ask=['* a.x.test/**']}",
      "secrets.K = {GUARDED,requests=['GET a.x.test/**'],ask=['* a.x.test/**']}",
      "secrets.K = {GUARDED,ask=['DELETE a.x.test/**']}",
      "secrets.K = {GUARDED,ask=['DELETE a.x.test/a']}", "secrets.K = {GUARDED,exclusive=true}"}},
    {"secrets",
     {"secrets.P = {GUARDED,git.fetch=[]}",
      "secrets.P = {GUARDED,git.fetch=[],git.ask={'a.x.test/a'=['main']}}",
      "secrets.P = {GUARDED,git.fetch=[],git.ask={'a.x.test/a'=['*']}}",
      "secrets.P = {GUARDED,git.push={'a.x.test/a'=['x']},git.ask={'a.x.test/a'=['*']}}",
      "secrets.P = {GUARDED,git.ask={'a.x.test/*'=['main']}}",
      "secrets.P = {GUARDED,git.ask={'a.x.test/a'=['main']}}", "secrets.P = {GUARDED}"}},
    {"network",
     {"", "network.ask = ['a.example:8443']", "network.ask = ['*.example:8443']",
      "network.ask = ['*.example:8443','*:8443']"}},
    {"variables", {"", "env.inherit = ['FOO']", "env.inherit = ['FOO*']", "env.inherit = ['*']"}},
    {nullptr, {"", "env.from_caller = ['C']", "env.from_caller = ['C*']"}},
    {"variables", {"env.unset = ['U*']", "env.unset = ['UA']", ""}},
    {nullptr, {"env.require = ['LANG']", "env.require = ['L*']", ""}},
    {"variables", {"", "env.set.V = '1'"}},
    {"variables", {"", "env.path = ['~/p']", "env.path = ['~/p','~/q']"}},
    {"ssh-agent",
     {"", "ssh_agent = {mode='filter',keys=[KEY_A],hosts=['git@h.x.test']}",
      "ssh_agent = {mode='filter',keys=[KEY_A],hosts=['h.x.test']}",
      "ssh_agent = {mode='filter',keys=[KEY_B,KEY_A],hosts=['h.x.test']}",
      "ssh_agent = {mode='filter',keys=[KEY_B,KEY_A],sign=['git']}", "ssh_agent.mode = 'forward'"}},
    {nullptr, {"workspace.roots = ['~/w/x']", "workspace.roots = ['~/w']"}},
    {"workspace", {"workspace.writable = false", ""}},
    {"workspace",
     {"workspace.hide = ['**/a*']", "workspace.hide = ['a*']", "workspace.hide = ['a']",
      "workspace.hide = ['a/deep']", ""}},
    {"workspace",
     {"", "workspace.show = ['.env']", "workspace.show = ['.env*']",
      "workspace.show = ['**/.env*']"}},
    {"workspace",
     {"", "workspace.shared_with = ['q']", "workspace.shared_with = ['q*']",
      "workspace.shared_with = ['*']"}},
    {"workspace", {"", "git.guard = false"}},
    {"files", {"git.settings = 'none'", ""}},
    {"workspace", {"workspace.read_only = ['b']", "workspace.read_only = ['b/deep']", ""}},
    {"files",
     {"", "filesystem.read = ['~/data/sub']", "filesystem.read = ['~/data']",
      "filesystem.read = ['~/data']\nfilesystem.write = ['~/data/sub']",
      "filesystem.write = ['~/data']"}},
    {"files", {"filesystem.hide = ['~/w/x/c']", "filesystem.hide = ['~/w/x/c/deep']", ""}},
    {"files", {"", "filesystem.home_files.f = '~/p/f'"}},
    {"files", {"filesystem.home = 'private'", ""}},
    {"files", {"", "filesystem.tmp = 'profile'"}},
    {"network",
     {"network.allow = ['*.x.test','*.x.test:22','y.test:443']",
      "network.allow = ['*.x.test','*.x.test:22','y.test']",
      "network.allow = ['*.test','*.test:22']",  // "*" does not open this machine's addresses, so
                                                 // it takes the place of no name.
      "network.allow = ['*.test','*.test:22','*','10.1.0.7']",
      "network.allow = ['*.test','*.test:22','*','*:22','10.1.0.0/16']",
      "network.allow = ['*.test','*.test:22','*','*:22','10.0.0.0/8']"}},
    {"network",
     {"network.deny = ['*.z.test']", "network.deny = ['a.z.test']",
      "network.deny = ['a.z.test:22']", ""}},
    {"network", {"", "network.local_ports = [3000]", "network.local_ports = [3001,3000]"}},
    {"network",
     {"", "network.publish = [8001]", "network.publish = ['8000-8002']",
      "network.publish = ['8002-8009','8000-8001']"}},
    {"network", {"", "network.publish_to = 'all'"}},
    {"network", {"", "network.ca_files = ['~/ca.pem']"}},
    {"system calls", {"", "syscalls.allow = ['ptrace']", "syscalls.allow = ['@debug']"}},
    {"system calls", {"syscalls.deny = ['@nested']", "syscalls.deny = ['chroot']", ""}},
    {"timeout", {"limits.timeout = '1m'", "limits.timeout = '1h'", ""}},
    {"resources", {"limits.memory = '1G'", "limits.memory = '2G'", ""}},
    {"resources", {"limits.cpus = 0.5", ""}},
    {"resources", {"limits.processes = 9", "", "limits.processes = 100000"}},
    {"resources", {"limits.tmp = '64M'", "", "limits.tmp = '8G'"}},
    {nullptr, {"limits.concurrent = 1\nlimits.idle = '1m'", ""}},
};

class Revocation : public PolicyDirectory {
 protected:
  void SetUp() override {
    PolicyDirectory::SetUp();
    for (const char* file :
         {"1.env", "2.env", "token", "p/f", "q/f", "data/sub/f", "far/f", "w/x/a/deep/f",
          "w/x/b/deep/f", "w/x/c/deep/f", "bin/spawnd-connect", "bin/spawnctl"}) {
      Write(JoinPath("home", file), "");
    }
    Write("home/ca.pem", "-----BEGIN CERTIFICATE-----\n-----END CERTIFICATE-----\n");
    broker_ = {.owner = {.uid = geteuid(), .name = "me", .home = Path("home")},
               .state_dir = Path("state"),
               .programs = {Path("home/bin/spawnd-connect")},
               .spawnctl = Path("home/bin/spawnctl")};
  }

  Access Read(const std::string& keys, Policy& policy) {
    policy = Load("[profiles.p]\n" +
                  absl::StrReplaceAll(keys, {{"GUARDED", "file='~/token',hosts=['a.x.test']"},
                                             {"KEY_A", "'SHA256:" + std::string(43, 'A') + "'"},
                                             {"KEY_B", "'SHA256:" + std::string(43, 'B') + "'"}}));
    EXPECT_THAT(problems_, testing::IsEmpty()) << keys;
    return *AccessTo(policy.profiles["p"], {.uid = geteuid()}, broker_.owner);
  }

  // In a named sandbox, where any command that the profile allows may be running.
  void Start(const std::string& keys) {
    Policy policy;
    const Access access = Read(keys, policy);
    const absl::StatusOr<SpawnPlan> plan =
        MakePlan(access, {.argv = {"git", "log"}, .caller_cwd = Path("home/w/x"), .sandbox = "s"},
                 broker_, ProtectedPaths(policy, broker_, Path("home"), views_), views_);
    ASSERT_TRUE(plan.ok()) << plan.status() << "\n" << keys;
    plan_ = *plan;
    held_.clear();
    for (const char* name : {"A", "AB", "G", "K", "P", "R", "S"}) {
      const Profile& profile = access.profile;
      if (AnyGlobMatches(profile.env.allow, name) || profile.secrets.contains(name)) {
        held_.emplace_back(name);
      }
    }
  }

  // What the spawn would lose, or "". With `held`, only what its gates cannot take back.
  std::string Reload(const std::string& keys, bool held = false) {
    Policy policy;
    const Access access = Read(keys, policy);
    const ProtectedPaths paths(policy, broker_, Path("home"), views_);
    const PathChecker checker(access, broker_, paths, views_, "");
    const absl::Status verdict = held ? CheckHoldsNoMore(plan_, held_, access, checker)
                                      : CheckStillGranted(plan_, held_, access, checker);
    return absl::StrReplaceAll(verdict.message(),
                               {{R"(profile "p" would no longer give it its )", ""}});
  }

  void Link(const std::string& name, const std::string& target) {
    std::filesystem::remove_all(Path("home/" + name));
    std::filesystem::create_symlink(Path("home/" + target), Path("home/" + name));
  }

  const Views views_ = {LocalHost(), LocalHost(), LocalHost()};
  BrokerConfig broker_;
  SpawnPlan plan_;
  Strings held_;
};

std::string KeysAt(const std::vector<size_t>& heights) {
  std::string text = "network.mode = 'proxy'\n";
  for (size_t i = 0; i < heights.size(); ++i) text += kLadders[i].rungs[heights[i]] + "\n";
  return text;
}

TEST_F(Revocation, WideningStopsNothingAndNarrowingStops) {
  constexpr int kSpawns = 90;
  std::mt19937 random(13);  // NOLINT(cert-msc51-cpp): a failure must repeat.
  std::set<size_t> lowered;
  for (int spawn = 0; spawn < kSpawns; ++spawn) {
    std::vector<size_t> old;
    for (const Ladder& ladder : kLadders) old.push_back(random() % ladder.rungs.size());
    ASSERT_NO_FATAL_FAILURE(Start(KeysAt(old)));
    for (int reload = 0; reload < 5; ++reload) {
      std::vector<size_t> now = old;
      for (size_t i = 0; i < now.size(); ++i)
        now[i] += random() % (kLadders[i].rungs.size() - now[i]);
      ASSERT_EQ(Reload(KeysAt(now)), "") << KeysAt(old) << "THEN\n" << KeysAt(now);
      // The control: however much else widens, one step down stops it.
      const size_t i = (spawn * 5 + reload) % now.size();
      if (old[i] == 0) continue;
      now[i] = random() % old[i];
      lowered.insert(i);
      ASSERT_EQ(Reload(KeysAt(now)), kLadders[i].loss == nullptr ? "" : kLadders[i].loss)
          << KeysAt(old) << "THEN\n"
          << KeysAt(now);
    }
  }
  EXPECT_EQ(lowered.size(), std::size(kLadders));
}

TEST_F(Revocation, ANewReadGrantInAWritableOneNarrows) {
  Start("filesystem.write = ['~/data']");
  EXPECT_EQ(Reload("filesystem.write = ['~/data']\nfilesystem.read = ['~/far']"), "");
  EXPECT_EQ(Reload("filesystem.write = ['~/data']\nfilesystem.read = ['~/data/sub']"), "files");
}

TEST_F(Revocation, AGrantOfTheWorkspaceItselfCounts) {
  const std::string roots = "workspace.roots = ['~/w']\nworkspace.writable = false\n";
  Start(roots + "filesystem.write = ['~/w/x']");
  EXPECT_EQ(Reload(roots + "filesystem.write = ['~/w/x', '~/far']"), "");
  EXPECT_EQ(Reload(roots), "files");
}

TEST_F(Revocation, AGrantCountsAsWhatWasMounted) {
  Link("data/link", "far");
  Start("filesystem.read = ['~/data/link']");
  EXPECT_EQ(Reload("filesystem.read = ['~/far']"), "");
  EXPECT_EQ(Reload("filesystem.read = ['~/data']"), "files");
  Link("data/link", "data/sub");
  EXPECT_EQ(Reload("filesystem.read = ['~/data']"), "files");
  EXPECT_EQ(Reload("filesystem.read = ['~/data/link']"), "");
}

TEST_F(Revocation, ALinkThatAWorkerCouldHaveMadeKeepsNothing) {
  Link("data/link", "far");
  Start("filesystem.read = ['~/far']");
  EXPECT_EQ(Reload("filesystem.read = ['~/data/link']"), "");
  EXPECT_EQ(Reload("filesystem.read = ['~/data/link']\nfilesystem.write = ['~/data']"), "files");
}

TEST_F(Revocation, TheAgentsKnownHostsCountByWhatTheyHold) {
  Write("home/a", "a.test ssh-ed25519 AAAA\n");
  Write("home/b", "b.test ssh-ed25519 BBBB\n");
  Write("home/c", "@revoked * ssh-ed25519 AAAA\n");
  const std::string agent = "ssh_agent = {mode='filter',keys=[KEY_A],hosts=['a.test'],known_hosts=";
  Start(agent + "['~/a']}");
  EXPECT_EQ(Reload(agent + "['~/b','~/a']}"), "");
  EXPECT_EQ(Reload(agent + "['~/b']}"), "ssh-agent");
  EXPECT_EQ(Reload(agent + "['~/c','~/a']}"), "ssh-agent");
}

TEST_F(Revocation, OnlyWhatGatesApplyIsLive) {
  const std::string proxy = "network = {mode='proxy',allow=['a.test','b.test']}\n";
  const std::string real = proxy + "secrets.S.file = '~/token'\n";
  const std::string guarded = proxy + "secrets.S = {file='~/token',hosts=['a.test']}\n";
  const std::string another = "secrets.T = {file='~/token',hosts=['b.test']}";
  const std::string agent = "ssh_agent.mode = 'forward'";
  struct Change {
    std::string born, now;
    bool live;
    const char* held;
  };
  for (const Change& change :
       std::vector<Change>{{proxy, "network = {mode='proxy',allow=['c.test']}", true, ""},
                           {guarded, "", true, ""},
                           {guarded, proxy + another, true, ""},
                           {guarded, guarded + another, true, ""},
                           {agent, "", true, ""},
                           {"may_spawn = ['p']", "may_spawn = ['*']", true, ""},
                           {"network.local_ports = [1,2]", "network.local_ports = [2]", true, ""},
                           {"network.local_ports = [1]", "network.local_ports = [1,2]", false, ""},
                           {"", proxy, false, ""},
                           {"", agent, false, ""},
                           {"", "may_spawn = ['p']", false, ""},
                           {"", "network.publish = [80]", false, ""},
                           {proxy, guarded, false, ""},
                           {guarded, real, false, ""},
                           {proxy, "network.mode = 'host'", false, ""},
                           {"network.mode = 'host'", proxy, false, "network"},
                           {real, guarded, false, "secrets"},
                           {real + another, guarded + another, false, "secrets"},
                           {real, proxy, false, "secrets"}}) {
    SCOPED_TRACE(change.born + "\nTHEN\n" + change.now);
    Start(change.born);
    Policy policy;
    const Profile now = Read(change.now, policy).profile;
    EXPECT_EQ(AppliedLive(plan_.access.profile, now) == now, change.live);
    EXPECT_EQ(Reload(change.now, /*held=*/true), change.held);
  }
}

TEST_F(Revocation, AChangeThatCannotBeRankedStops) {
  const std::string proxy = "network.mode = 'proxy'\n";
  for (const auto& [old, now, loss] : std::vector<std::array<std::string, 3>>{
           {"env.set.V = '1'", "env.set.V = '2'", "variables"},
           {"secrets.S.file = '~/token'", "secrets.S.file = '~/1.env'", "secrets"},
           {"ssh_agent.mode = 'forward'", "ssh_agent = {mode='forward',socket='~/s'}", "ssh-agent"},
           {proxy, proxy + "network.upstream = 'http://u.test'", "network"},
           {proxy + "network.upstream = 'http://u.test'\nnetwork.publish = [80]",
            "network.mode = 'host'", ""},
           {"", "backend = {type='container',image='i'}", "backend"}}) {
    Start(old);
    EXPECT_EQ(Reload(now), loss) << now;
  }
}

}  // namespace
}  // namespace spawnd::policy
