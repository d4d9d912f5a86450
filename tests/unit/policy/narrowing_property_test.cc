// A narrowed request never gets anything that the same request would not get otherwise.

#include <map>
#include <random>
#include <set>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "policy/model/keys/comparison.h"
#include "policy/model/routes.h"
#include "policy/plan/narrow/restriction.h"
#include "policy/plan/revocation.h"
#include "tests/unit/policy/policy_directory.h"
#include "tests/unit/policy/still_host.h"

namespace spawnd::policy {
namespace {
namespace narrowing {

using Facts = std::set<std::string>;

// For each part of a profile, its choices with "|" between them.
constexpr const char* kParts[] = {
    "|env.files=['~/one.env']\nenv.allow=['FILED']|env.files=['~/w/x/own']\nenv.allow=['*ED*']",
    "|env.inherit=['*']|env.inherit=['A','FILED','OUTER_TOKEN']",
    "|env.from_caller=['*']|env.from_caller=['GIVEN_TOKEN']",
    "|env.set={SET_TOKEN='made-up-1234'}|env.set={A='made-up',OUTER_TOKEN='made-up-1234'}",
    "|secrets.A.file='~/token'|secrets.A={file='~/token',as_file=true}",
    "|ssh_agent={mode='forward',socket='~/agent'}|"
    "ssh_agent={mode='filter',socket='~/agent',keys=[KEY],hosts=['y.test','git@a.x.test:2222']}",
    "workspace.roots=['~/w']|workspace={roots=['~/w'],read_only=['in'],show=['.env']}|"
    "workspace={roots=['~/w'],writable=false,hide=['in/deep']}",
    "|filesystem.read=['~/g']|filesystem.read=[{from='~/h',to='HOME/g/in'}]|"
    "filesystem.read=[{from='~/h',to='HOME/w/x'}]",
    "|filesystem.write=['~/g']|filesystem.write=['~/g/in','~/w/x/in']|"
    "filesystem.write=[{from='~/h',to='HOME/g'}]",
    "|filesystem.home_files.f='~/h/f'",
    "|filesystem.tmp='profile'|filesystem.home='private'",
    "|network.mode='host'|network={local_ports=[3000,3001],publish=[4000]}|"
    "network={mode='proxy',allow=['*'],deny=['y.test']}|"
    "network={mode='proxy',allow=['localhost:3001','10.0.0.0/8'],ask=['*.x.test']}|"
    "PROXY\nsecrets.B={file='~/token',hosts=['a.x.test','y.test']}|"
    "PROXY\nsecrets.B={file='~/token',hosts=['*.x.test'],requests=['GET a.x.test/**']}|"
    "PROXY\nlogins.l={token_url='https://y.test/t',hosts=['a.x.test'],exclusive=true}|"
    "PROXY\naws={command=['~/bin/tool'],hosts=['b.x.test']}",
};
const Strings kHosts = {"a.x.test", "b.x.test", "y.test", "localhost", "127.0.0.1", "10.0.0.7"};
const Strings kEntries = {"a.x.test",  "*.x.test",       "a.x.test:443", "y.test",  "y.test:22",
                          "localhost", "localhost:3000", "127.0.0.1",    "10.0.0.7"};
const Strings kNames = {"A",         "B",           "FILED",       "logins.l", "aws",
                        "SET_TOKEN", "OUTER_TOKEN", "GIVEN_TOKEN", "f"};

struct Spawned {
  std::shared_ptr<SpawnPlan> plan;
  Strings held;
  Facts gets;    // What the worker can have or do.
  Facts guards;  // What its proxy refuses, whoever's credential it brings.
};

class NarrowingProperty : public PolicyDirectory, public testing::WithParamInterface<int> {
 protected:
  void SetUp() override {
    PolicyDirectory::SetUp();
    for (const char* file : {"token", "one.env", "g/in/f", "h/f", "w/x/own", "w/x/in/deep/f",
                             "w/y/f", "bin/tool", "bin/spawnd-connect", "bin/spawnctl"}) {
      Write(JoinPath("home", file), "text");
    }
    broker_ = {.owner = {.uid = geteuid(), .name = "me", .home = Path("home")},
               .state_dir = Path("state"),
               .programs = {Path("home/bin/spawnd-connect")},
               .spawnctl = Path("home/bin/spawnctl")};
  }

  size_t Below(size_t count) { return random_() % count; }

  std::string AnyChoice(const std::string& name, size_t part) {
    Strings choices = absl::StrSplit(kParts[part], '|');
    // No other profile may work where one's env file lies.
    if (name != "a" && part == 0) choices.pop_back();
    return choices[Below(choices.size())];
  }

  Strings AnyProfile(const std::string& name) {
    Strings parts;
    for (size_t i = 0; i < std::size(kParts); ++i) parts.push_back(AnyChoice(name, i));
    return parts;
  }

  std::string Text(const Strings& a, const Strings& b) const {
    const std::string text =
        absl::StrCat("[profiles.a]\nmay_spawn=['*']\n", absl::StrJoin(a, "\n"),
                     "\n[profiles.b]\nmay_spawn=['*']\n", absl::StrJoin(b, "\n"), "\n");
    return absl::StrReplaceAll(
        text, {{"HOME", Path("home")},
               {"PROXY", "network={mode='proxy',allow=['*.x.test','y.test'],local_ports=[3000]}"},
               {"KEY", "'SHA256:" + std::string(43, 'A') + "'"}});
  }

  Restriction AnyRestriction() {
    Restriction one = {.read_only = Below(3) == 0, .no_agent = Below(3) == 0};
    if (Below(2) == 0) {
      auto& hosts = one.hosts.emplace();
      for (size_t left = Below(3); left > 0; --left)
        hosts.push_back(ParseHostRule(kEntries[Below(kEntries.size())]).value_or(HostRule()));
    }
    if (Below(2) == 0) {
      auto& names = one.secrets.emplace();
      for (size_t left = Below(3); left > 0; --left) names.insert(kNames[Below(kNames.size())]);
    }
    return one;
  }

  // As the broker goes about it. The plan is null if it is refused.
  Spawned Spawn(const Policy& policy, const ProtectedPaths& survey, const Spawned& parent,
                const std::string& name, const Restriction& wanted) const {
    const Caller caller = {.uid = geteuid(), .parent = parent.plan};
    absl::StatusOr<Access> access = Authorize(policy, caller, name, broker_, LookUpAccount);
    if (!access.ok()) return {};
    const absl::StatusOr<Restriction> own = Restrict(policy, wanted, *access);
    if (!own.ok()) return {};
    const Request request = {
        .argv = {"true"}, .cwd = Path("home/w/x"), .add_dirs = {{Path("home/w/y")}}};
    const absl::StatusOr<SpawnPlan> plan = MakePlan(*access, request, broker_, survey, views_);
    if (!plan.ok()) return {};
    Spawned spawned = {std::make_shared<SpawnPlan>(*plan)};
    if (!NoteVariables(*own, policy.profiles.at(name), spawned)) return {};
    NoteFiles(*plan, spawned.gets);
    NoteNetwork(*plan, spawned);
    return spawned;
  }

  static bool NoteVariables(const Restriction& wanted, const Profile& whole, Spawned& spawned) {
    const SpawnPlan& plan = *spawned.plan;
    const Profile& profile = plan.access.profile;
    Variables outside, offered;
    for (const char* name :
         {"A", "B", "FILED", "OUTER_TOKEN", "AWS_SESSION_TOKEN", "HTTP_PROXY", "SSL_CERT_FILE"}) {
      outside[name] = Secret("outside");
    }
    if (CheckOffered(whole, "GIVEN_TOKEN").ok()) offered["GIVEN_TOKEN"] = Secret("given");
    EnvironmentSources sources = {.broker = &outside, .offered = &offered};
    for (const std::string& file : plan.sources.env_files) {
      const bool read = ReadsEnvFiles(plan.access);
      if (read) spawned.gets.insert("has read " + file);
      sources.files.emplace_back(read ? "FILED=filed\nFILED_TOO=filed" : "");
    }
    for (const std::string& input : plan.sources.inputs) spawned.gets.insert("has read " + input);
    for (const auto& [name, secret] : profile.secrets) sources.secrets[name] = Secret("value");
    absl::StatusOr<Environment> built = BuildEnvironment(profile, plan.base_env, sources);
    if (!built.ok() || !Withhold(wanted, plan, *built).ok()) return false;
    for (const auto& [name, value] : built->variables) {
      if (plan.base_env.contains(name) && plan.base_env.at(name) == value.Reveal()) continue;
      const char* form = IsPlaceholder(profile, name) ? " as a placeholder" : "";
      spawned.gets.insert(absl::StrCat("has ", name, "=", value.Reveal(), form));
      if (name.ends_with("_TOKEN") && value.Reveal() != "value")
        spawned.gets.insert("secret " + name);
    }
    spawned.held = built->secret_names;
    for (const std::string& name : built->secret_names)
      spawned.gets.insert("secret " + (name == kAwsSecretKey ? "aws" : name));
    return true;
  }

  void NoteFiles(const SpawnPlan& plan, Facts& gets) const {
    for (const char* name : {"g", "g/in", "h", "w/x", "w/x/own", "w/x/in", "w/x/in/deep", "w/y"}) {
      const std::string path = Path(JoinPath("home", name));
      const Mount* bind = nullptr;
      bool hidden = false, read_only = false;
      for (const Mount& mount : plan.mounts) {
        if (!IsWithin(path, mount.target)) continue;
        if (mount.kind == Mount::Kind::kBind) bind = &mount;
        if (bind == nullptr || mount.target < bind->target) continue;
        hidden |= mount.kind == Mount::Kind::kHide;
        read_only |= mount.kind == Mount::Kind::kReadOnly;
      }
      if (bind == nullptr || hidden) continue;
      const std::string source = Rebase(path, bind->target, bind->source);
      gets.insert("reads " + source);
      if (bind->writable && !read_only) gets.insert("writes " + source);
      if (absl::c_linear_search(plan.sources.env_files, source)) gets.insert("secret file");
    }
    for (const Mount& mount : plan.mounts) {
      if (mount.kind == Mount::Kind::kState && mount.writable)
        gets.insert("writes " + mount.target);
      if (mount.kind == Mount::Kind::kState && mount.target != kGitView)
        gets.insert("keeps " + mount.source);
      if (mount.target == JoinPath(plan.access.home, "f")) gets.insert("secret f");
    }
  }

  static void NoteNetwork(const SpawnPlan& plan, Spawned& spawned) {
    const Profile& profile = plan.access.profile;
    const Network& network = profile.network;
    if (!plan.upstream_agents.empty()) spawned.gets.insert("agent");
    for (const Login& login : AgentLogins(profile))
      spawned.gets.insert(absl::StrCat("reaches ", login.host, ":", login.port, " with its key"));
    if (MayPublish(network, 4000)) spawned.gets.insert("publishes");
    for (const std::string& host : kHosts) {
      for (const int port : {22, 443, 2222, 3000, 3001}) {
        const std::string reaches = absl::StrCat("reaches ", host, ":", port, " ");
        if (network.mode == Network::Mode::kHost ||
            (host == "127.0.0.1" && absl::c_linear_search(network.local_ports, port))) {
          spawned.gets.insert(reaches);
        }
        if (network.mode != Network::Mode::kProxy || !CheckReach(plan.access, host, port).ok())
          continue;
        if (Opens(network.ask, {host, false, port})) spawned.gets.insert(reaches + "if approved");
        if (KeyThatOpens(profile, host, port) == nullptr) continue;
        spawned.gets.insert(reaches);
        NoteCredentials(profile, host, port, spawned);
      }
    }
  }

  static void NoteCredentials(const Profile& profile, const std::string& host, int port,
                              Spawned& spawned) {
    const std::string reaches = absl::StrCat("reaches ", host, ":", port, " ");
    if (absl::c_any_of(profile.network.allow, [&](const HostRule& rule) {
          return !IsAnyName(rule) && NamesHost(rule, host);
        })) {
      spawned.gets.insert(reaches + "at this machine");
    }
    for (const auto& [name, secret] : profile.secrets) {
      if (secret.token_url && secret.token_url->host.host == host) spawned.guards.insert(reaches);
      if (!IsListed(secret.hosts, host, port)) continue;
      if (secret.IsExclusive()) spawned.guards.insert(reaches);
      if (!IsPlaceholder(profile, name)) continue;
      for (const std::string& rule : secret.requests.value_or(Strings{"anything"}))
        spawned.gets.insert(absl::StrCat(reaches, "with ", secret.Label(name), " for ", rule));
    }
  }

  // What the gates of a running spawn go by under `later`, and whether it may go on.
  bool Reload(const Policy& later, const ProtectedPaths& survey, const Spawned& running,
              Spawned& gates) const {
    const SpawnPlan& plan = *running.plan;
    const std::string& name = plan.access.profile.name;
    Access now = Authorize(later, plan.access.caller, name, broker_, LookUpAccount).value();
    NarrowAgain(plan.access, later.profiles.at(name), now);
    const PathChecker checker(now, broker_, survey, views_, "");
    NoteNetwork(PlanGates(plan.access.profile, plan, now, checker), gates);
    return CheckStillGranted(plan, running.held, now, checker).ok();
  }

  // Whether `fact` is something that `wanted` gives up. It shares no code with what it judges.
  static bool Forbids(const Restriction& wanted, const std::string& fact) {
    const Strings words = absl::StrSplit(fact, ' ');
    const std::string& kind = words[0];
    if (kind == "keeps") return wanted.read_only || wanted.secrets;
    if (kind == "writes") return wanted.read_only;
    if (kind == "agent") return wanted.no_agent;
    if (kind == "secret") return wanted.secrets && !wanted.secrets->contains(words[1]);
    if (kind == "publishes") return wanted.hosts && wanted.hosts->empty();
    if (kind != "reaches") return false;
    if (words.size() > 4 && words[4] == "for" && Forbids(wanted, "secret " + words[3])) return true;
    if (!wanted.hosts) return false;
    return absl::c_none_of(*wanted.hosts, [&words](const HostRule& entry) {
      const std::string pattern = entry.ToString() + (entry.port == 0 ? ":*" : "");
      return absl::StrContains(words[1], "127.0.0.1")
                 ? GlobMatches(absl::StrReplaceAll(pattern, {{"localhost", "127.0.0.1"}}), words[1])
                 : GlobMatches(pattern, words[1]);
    });
  }

  static void ExpectNoGains(const Access& whole, const Access& narrowed) {
    // What is left of a dropped secret is no access: the facts show what it does.
    Profile less = narrowed.profile;
    std::erase_if(less.secrets, [](const auto& named) { return named.second.withheld; });
    for (const Gain& gain : GainsOver(
             {whole.profile, whole.worker}, {less, narrowed.worker},
             [](const std::string& path) { return path; }, [](const Key&) { return true; })) {
      ADD_FAILURE() << gain.key << " " << gain.gained;
    }
  }

  std::mt19937 random_{static_cast<uint32_t>(GetParam())};
  StillHost host_;
  const Views views_ = {host_, host_, host_};
  BrokerConfig broker_;
};

TEST_P(NarrowingProperty, ARestrictionOnlyTakesAwayAndAllThatItSays) {
  constexpr int kPolicies = 100;
  constexpr int kChainsForEachPolicy = 12;
  constexpr int kDepth = 3;
  std::map<std::string, int> taken;
  int judged = 0, children = 0, guarded = 0;
  for (int round = 0; round < kPolicies && !HasFailure(); ++round) {
    Strings a = AnyProfile("a");
    const Strings b = AnyProfile("b");
    SCOPED_TRACE(Text(a, b));
    const Policy policy = Load(Text(a, b));
    ASSERT_THAT(problems_, testing::IsEmpty());
    const ProtectedPaths survey(policy, broker_, Path("home"), views_);
    const size_t edited = Below(2) == 0 ? a.size() - 1 : Below(a.size());
    a[edited] = AnyChoice("a", edited);
    SCOPED_TRACE("and after a reload: " + a[edited]);
    const Policy later = Load(Text(a, b));
    ASSERT_THAT(problems_, testing::IsEmpty());
    const ProtectedPaths later_survey(later, broker_, Path("home"), views_);
    for (int chain = 0; chain < kChainsForEachPolicy; ++chain) {
      Spawned whole, narrowed;
      std::vector<Restriction> all;
      for (int depth = 0; depth < kDepth; ++depth) {
        const std::string name = Below(2) == 0 ? "a" : "b";
        all.push_back(depth > 0 && Below(2) == 0 ? Restriction() : AnyRestriction());
        narrowed = Spawn(policy, survey, narrowed, name, all.back());
        if (narrowed.plan == nullptr) break;
        whole = Spawn(policy, survey, whole, name, {});
        ASSERT_NE(whole.plan, nullptr) << "only the narrowed request runs, under " << name;
        ++judged;
        children += depth > 0;
        ExpectNoGains(whole.plan->access, narrowed.plan->access);
        for (const std::string& fact : narrowed.gets) {
          ASSERT_TRUE(whole.gets.contains(fact)) << name << " " << fact;
          for (const Restriction& each : all)
            ASSERT_FALSE(Forbids(each, fact)) << name << " " << fact;
          if (!whole.guards.contains(fact)) continue;
          ASSERT_TRUE(narrowed.guards.contains(fact)) << name << " " << fact << "unguarded";
          ++guarded;
        }
        if (name == "a") {
          Spawned whole_gates, gates;
          const bool whole_goes_on = Reload(later, later_survey, whole, whole_gates);
          const bool goes_on = Reload(later, later_survey, narrowed, gates);
          ASSERT_TRUE(goes_on || !whole_goes_on) << "only the narrowed spawn is revoked";
          for (const std::string& fact : gates.gets) {
            for (const Restriction& each : all)
              ASSERT_FALSE(Forbids(each, fact)) << "reloaded " << fact;
          }
        }
        for (const std::string& fact : whole.gets)
          taken[fact.substr(0, fact.find(' '))] += !narrowed.gets.contains(fact);
      }
    }
  }
  EXPECT_GT(judged, 600);
  EXPECT_GT(children, 200);
  EXPECT_GT(guarded, 50);
  for (const char* kind : {"keeps", "writes", "agent", "secret", "has", "reaches", "publishes"})
    EXPECT_GT(taken[kind], 5) << kind;
}

INSTANTIATE_TEST_SUITE_P(Seeds, NarrowingProperty, testing::Values(1, 18));

}  // namespace narrowing
}  // namespace
}  // namespace spawnd::policy
