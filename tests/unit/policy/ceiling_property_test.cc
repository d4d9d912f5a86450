// No profile that passes a ceiling does anything that the ceiling forbids. What a profile does is
// read off its real plans, and what a ceiling forbids is written out below, beside each key.

#include <map>
#include <random>
#include <set>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/text.h"
#include "policy/model/env/environment.h"
#include "policy/model/parse/ceiling.h"
#include "policy/model/routes.h"
#include "policy/plan/ceiling/excesses.h"
#include "policy/plan/plan.h"
#include "tests/unit/policy/policy_directory.h"
#include "tests/unit/policy/still_host.h"

namespace spawnd::policy::ceiling_property {
namespace {

// A line of a ceiling, and patterns of deeds, with "|" between them.
struct Clause {
  const char* line;
  const char* forbids;
  const char* permits = "";  // Even if another line forbids it.
};

constexpr Clause kClauses[] = {
    {"network.mode = 'none'", "reaches *|asks *|listens *"},
    {"network.mode = 'proxy'", "reaches anything"},
    {"network.allow = ['a.x.test']", "reaches *|asks *", "* a.x.test:443"},
    {"network.allow = ['*.x.test', 'localhost:3000']", "reaches *|asks *",
     "* *.x.test:443|* localhost:3000"},
    {"network.allow = ['*']", "reaches *|asks *", "* *.test:443"},
    {"network.deny = ['a.x.test']", "* a.x.test:*"},
    {"network.deny = ['localhost']", "* localhost:*"},
    {"network.ask = ['b.x.test']", "reaches *|asks *", "asks b.x.test:443"},
    {"network.local_ports = []", "* localhost:*|reaches the loopback*"},
    {"network.local_ports = [3001]", "* localhost:*", "* localhost:3001"},
    {"network.publish = [3000]", "listens 3001", "listens 3000"},
    {"workspace.roots = ['~/w']", "reads *|writes *", "* w/*"},
    {"workspace.roots = ['~/w/x']", "reads *|writes *", "* w/x/*"},
    {"workspace.roots = ['~']", "* .aws/f"},
    {"workspace.writable = false", "writes *"},
    {"workspace.hide = ['in']", "* w/x/in/f|uncovers"},
    {"workspace.read_only = ['in']", "writes w/x/in/f"},
    {"filesystem.read = ['~/g']", "reads h/f", "reads g/*"},
    {"filesystem.write = ['~/g/in']", "writes g/f|writes h/f", "* g/in/f"},
    {"filesystem.hide = ['~/g/in']", "* g/in/f|uncovers|gets g/in"},
    {"filesystem.home = 'private'", "keeps its home"},
    {"git.guard = true", "plants hooks"},
    {"ssh_agent.mode = 'off'", "signs with *"},
    {"ssh_agent.mode = 'filter'", "signs with any key"},
    {"ssh_agent.keys = [KEY1]", "signs with any key|signs with key 2"},
    {"ssh_agent.hosts = ['y.test']", "logs in to z.test", "reaches y.test:22"},
    {"secrets = {}", "holds *|sends *"},
    {"secrets.'*'.hosts = ['a.x.test']", "holds *|sends to b.x.test|sends to a stranger"},
    {"syscalls.allow = []", "traces|uncovers"},
    {"syscalls.deny = ['chmod']", "changes modes"},
    {"limits.timeout = '1m'", "lasts an hour"},
    {"limits.memory = '1G'", "takes 2G"},
    {"commands = [['git', '...']]", "runs sh"},
    {"backend.unconfined = false", "is remote"},
    {"ask = true", "starts unasked"},
};

// The values of a profile's keys, with "|" between them.
const std::map<std::string, std::string> kValues = {
    {"ask", "true"},
    {"commands", "[['git','log']]|[['git','...'],['sh']]"},
    {"env",
     "{files=['~/one.env'],allow=['B']}|{inherit=['B']}|{from_caller=['B']}|{path=['~/h']}|"
     "{path=['~/g']}|{files=['~/g/in/e'],allow=['B']}"},
    {"secrets.A",
     "{file='~/token'}|{file='~/g/in/e'}|{file='~/token',hosts=['a.x.test']}|{file='~/"
     "token',hosts=['*.x.test']}"},
    {"ssh_agent",
     "{mode='forward'}|{mode='filter',keys=[KEY1]}|{mode='filter',keys=[KEY2],hosts=['y.test']}|"
     "{mode='filter',keys=[KEY1],hosts=['y.test']}|{mode='filter',keys=[KEY1],hosts=['z.test']}|"
     "{mode='filter',keys=[KEY1],hosts=['localhost:3000']}"},
    {"workspace.roots", "['~/w']|['~/w/x']|['~/w/x']|['~']|['~/.aws']|['~/w/link']"},
    {"workspace.writable", "false"},
    {"workspace.hide", "['in']"},
    {"workspace.read_only", "['in']"},
    {"git.guard", "false"},
    {"filesystem.read",
     "['~/g']|['~/h']|['~/w/x']|['~/.aws']|['~/g/link']|[{from='~/h',to='HOME/g'}]"},
    {"filesystem.write",
     "['~/g']|['~/g/in']|['~/h']|['~/w/x']|['~/.aws']|[{from='~/g/in',to='c'}]"},
    {"filesystem.home_files.c2", "'~/h/f'|'~/g/in/f'|'~/.aws/f'"},
    {"filesystem.hide", "['~/g/in']"},
    {"filesystem.home", "'private'"},
    {"network.mode", "'proxy'|'proxy'|'host'"},
    {"network.allow",
     "['a.x.test']|['*.x.test']|['*']|['a.x.test','y.test:22']|['localhost:3000']|"
     "['127.0.0.0/8:3001']|['127.0.0.2:3000']"},
    {"network.ca_files", "['~/ca.pem']"},
    {"network.ask", "['*']|['b.x.test']|['a.x.test']"},
    {"network.deny", "['a.x.test']|['localhost']|['a.x.test:443']"},
    {"network.local_ports", "[3000]|[3001]"},
    {"network.publish", "[3000]|['3000-3001']"},
    {"network.upstream", "'http://z.test:3000'|'http://localhost:3000'"},
    {"syscalls.allow", "['@debug']|['@nested']"},
    {"syscalls.deny", "['chmod']"},
    {"limits.timeout", "'1s'|'2h'"},
    {"limits.memory", "'1G'|'4G'"},
};

constexpr const char* kTreeFiles[] = {"g/f",   "g/in/f",   "h/f",    "w/x/f",
                                      "w/y/f", "w/x/in/f", ".aws/f", "far/f"};

struct Sample {
  std::string text;
  Access access;
  std::set<std::string> deeds;
};

// Notes what one plan lets a worker do. On another machine, which may be this one, that is all.
class Witness {
 public:
  Witness(const SpawnPlan& plan, std::set<std::string>& deeds)
      : plan_(plan), profile_(plan.access.profile), deeds_(deeds) {}

  void Look() {
    Files();
    Hosts();
    Credentials();
    const auto has = [](const Strings& list, const char* entry) {
      return absl::c_linear_search(list, entry);
    };
    Note(remote_ || has(profile_.syscalls.allow, "@debug"), "traces");
    Note(remote_ || has(profile_.syscalls.allow, "@nested"), "uncovers");
    Note(remote_ || !has(profile_.syscalls.deny, "chmod"), "changes modes");
    Note(!plan_.timeout || *plan_.timeout > absl::Hours(1), "lasts an hour");
    Note(profile_.limits.memory_bytes.value_or(UINT64_MAX) > uint64_t{2} << 30, "takes 2G");
    Note(plan_.argv[0] == "sh", "runs sh");
    Note(remote_, "is remote");
    Note(!profile_.ask, "starts unasked");
  }

 private:
  template <typename... Words>
  void Note(bool does, const Words&... words) {
    if (does) deeds_.insert(absl::StrCat(words...));
  }

  void Files() {
    for (const char* name : kTreeFiles) {
      const std::string path = JoinPath(plan_.access.worker.home, name);
      bool reads = remote_;
      bool writes = remote_;
      for (const Mount& mount : plan_.mounts) {
        reads |= mount.content == name;
        if (mount.kind != Mount::Kind::kBind || !IsWithin(path, mount.source)) continue;
        const std::string target = Rebase(path, mount.source, mount.target);
        const auto covered = [&](Mount::Kind kind) {
          return absl::c_any_of(plan_.mounts, [&](const Mount& cover) {
            return cover.kind == kind && IsWithin(target, cover.target);
          });
        };
        if (covered(Mount::Kind::kHide)) continue;
        reads = true;
        writes |= mount.writable && !covered(Mount::Kind::kReadOnly);
      }
      Note(reads, "reads ", name);
      Note(writes, "writes ", name);
      if (path.ends_with("w/x/f")) Note(remote_ || (writes && !plan_.guard.guard), "plants hooks");
    }
    const auto is_kept = [&](const Mount& mount) {
      return mount.kind == Mount::Kind::kState && mount.target == plan_.access.home;
    };
    Note(remote_ || absl::c_any_of(plan_.mounts, is_kept), "keeps its home");
  }

  void Hosts() {
    const Network& network = profile_.network;
    const bool open = remote_ || network.mode == Network::Mode::kHost;
    const bool proxy = network.mode == Network::Mode::kProxy;
    Note(open, "reaches anything");
    if (proxy && network.upstream) Note(true, "reaches ", network.upstream->host, ":3000");
    Note(KeyThatOpens(profile_, "127.0.0.2", 3000) != nullptr,
         "reaches the loopback's other address");
    for (const std::string host : {"a.x.test", "b.x.test", "y.test", "z.test", "127.0.0.1"}) {
      const bool local = host == "127.0.0.1";
      const std::string name = local ? "localhost" : host;
      for (const int port : {22, 443, 3000, 3001}) {
        const bool reaches = open || KeyThatOpens(profile_, host, port) != nullptr ||
                             (local && absl::c_linear_search(network.local_ports, port));
        Note(reaches, "reaches ", name, ":", port);
        Note(!reaches && proxy && Opens(network.ask, {host, false, port}) &&
                 !IsListed(network.deny, host, port),
             "asks ", name, ":", port);
      }
    }
    for (const int port : {3000, 3001}) Note(open || MayPublish(network, port), "listens ", port);
  }

  void Credentials() {
    const SshAgent& agent = profile_.ssh_agent;
    const bool any = remote_ || agent.mode == SshAgent::Mode::kForward;
    Note(any, "signs with any key");
    for (const std::string& key : agent.fingerprints) Note(true, "signs with key ", key.substr(49));
    if (any || agent.mode == SshAgent::Mode::kFilter) {
      Note(any || !agent.hosts || agent.hosts->front().host == "z.test", "logs in to z.test");
    }
    Variables outside;
    outside["B"] = Secret("token");
    const Variables none;
    EnvironmentSources sources = {.broker = &outside,
                                  .offered = CheckOffered(profile_, "B").ok() ? &outside : &none};
    for (const std::string& file : plan_.sources.env_files) {
      sources.files.emplace_back("B=token");
      Note(file.ends_with("g/in/e"), "gets g/in");
    }
    for (const auto& [name, secret] : profile_.secrets) {
      sources.secrets[name] = Secret("token");
      Note(secret.hosts.empty() && secret.file.ends_with("g/in/e"), "gets g/in");
      Note(!secret.hosts.empty() && !profile_.network.ca_files.empty(), "sends to a stranger");
      for (const HostRule& rule : secret.hosts) {
        for (const char* host : {"a.x.test", "b.x.test"})
          Note(NamesHost(rule, host), "sends to ", host);
      }
    }
    const absl::StatusOr<Environment> built = BuildEnvironment(profile_, plan_.base_env, sources);
    ASSERT_TRUE(built.ok()) << built.status();
    for (const auto& [name, value] : built->variables)
      Note(value.Reveal() == "token" && !IsPlaceholder(profile_, name), "holds ", name);
  }

  const SpawnPlan& plan_;
  const Profile& profile_;
  std::set<std::string>& deeds_;
  const bool remote_ = BackendOf(profile_).remote;
};

class CeilingProperty : public PolicyDirectory, public testing::WithParamInterface<int> {
 protected:
  void SetUp() override {
    PolicyDirectory::SetUp();
    for (const char* file : kTreeFiles) Write(JoinPath("home", file), file);
    for (const char* file : {"token", "one.env", "g/in/e", "w/x/.git/HEAD", "bin/spawnd-connect",
                             "bin/spawnd-init", "bin/podman", "bin/ssh"}) {
      Write(JoinPath("home", file), "");
      chmod(At(file).c_str(), 0700);
    }
    Write("home/ca.pem", "-----BEGIN CERTIFICATE-----\n-----END CERTIFICATE-----\n");
    std::filesystem::create_symlink(At("far"), At("g/link"));
    std::filesystem::create_symlink(At("far"), At("w/link"));
    broker_.owner = {
        .uid = 4001, .gid = 7, .name = "ana", .group_name = "ana", .home = Path("home")};
    broker_.state_dir = Path("state");
    broker_.programs = {At("bin/spawnd-connect"), At("bin/spawnd-init")};
    broker_.search_path = At("bin") + ":/usr/bin";
  }

  std::string At(const std::string& path) const { return Path(JoinPath("home", path)); }
  size_t Below(size_t count) { return random_() % count; }

  std::string Filled(const std::string& text) const {
    const std::string key = "'SHA256:" + std::string(42, 'A');
    return absl::StrReplaceAll(
        text, {{"HOME", Path("home")}, {"KEY1", key + "1'"}, {"KEY2", key + "2'"}});
  }

  std::string AnyProfile() {
    std::map<std::string, std::string> keys;
    // Keys of one family matter most together.
    const char* const families[] = {"network.", "filesystem.", "workspace.", "s"};
    const char* family = families[Below(std::size(families))];
    for (const auto& [key, all] : kValues) {
      if (Below(key.starts_with(family) || key == "workspace.roots" ? 3 : 8) != 0) continue;
      const Strings values = absl::StrSplit(all, '|');
      keys[key] = values[Below(values.size())];
    }
    if (keys.contains("secrets.A") && keys["secrets.A"].find("hosts") != std::string::npos)
      keys.emplace("network.allow", "['*.x.test']");
    for (const char* key :
         {"network.allow", "network.ask", "network.deny", "network.upstream", "network.ca_files"}) {
      if (keys.contains(key)) keys["network.mode"] = "'proxy'";
    }
    if (Below(40) == 0) keys = {{"backend", "{type='ssh',host='y.test',unconfined=true}"}};
    if (Below(12) == 0) keys.emplace("backend", "{type='container',image='i'}");
    return Filled("version = 1\n[profiles.p]\n" +
                  absl::StrJoin(keys, "\n", absl::PairFormatter(" = ")));
  }

  // Nothing if the profile is invalid, or none of its spawns would be granted.
  std::optional<Sample> Try(const std::string& text) const {
    const std::vector<SourceFile> files = {{.path = Path("config/policy.toml"), .text = text}};
    const absl::StatusOr<Policy> policy = LoadPolicy(files[0].path, {.files = &files});
    if (!policy.ok()) return std::nullopt;
    Sample sample = {text, *AccessTo(policy->profiles.at("p"), {.uid = 4001}, broker_.owner)};
    const ProtectedPaths survey(*policy, broker_, broker_.owner.home, views_);
    for (const std::string place : {"", "w/x", "w/y", ".aws", "far"}) {
      for (const Strings& argv : {Strings{"sh"}, Strings{"git", "log"}}) {
        const Request request = {.argv = argv, .cwd = place.empty() ? "" : At(place)};
        const auto plan = MakePlan(sample.access, request, broker_, survey, views_);
        if (!plan.ok()) continue;
        Witness(*plan, sample.deeds).Look();
        break;
      }
    }
    return sample.deeds.empty() ? std::nullopt : std::optional(sample);
  }

  static Strings Patterns(const char* text) { return absl::StrSplit(text, '|', absl::SkipEmpty()); }

  std::mt19937 random_{static_cast<uint32_t>(GetParam())};
  BrokerConfig broker_;
  StillHost host_;
  const Views views_ = {host_, host_, host_};
};

TEST_P(CeilingProperty, NoProfileThatPassesDoesWhatItForbids) {
  constexpr size_t kProfiles = 250;
  constexpr size_t kCeilings = 120;
  std::vector<Sample> samples;
  while (samples.size() < kProfiles) {
    if (std::optional<Sample> sample = Try(AnyProfile())) samples.push_back(*std::move(sample));
  }
  size_t passes = 0;
  for (size_t round = 0; round < kCeilings;) {
    // Each line alone, and then several together.
    const bool alone = round < std::size(kClauses);
    std::string text = "version = 1\n";
    Strings forbidden;
    Strings permitted;
    for (size_t lines = alone ? 1 : 2 + Below(2); lines > 0; --lines) {
      const Clause& clause = kClauses[alone ? round : Below(std::size(kClauses))];
      absl::StrAppend(&text, Filled(clause.line), "\n");
      absl::c_copy(Patterns(clause.forbids), std::back_inserter(forbidden));
      absl::c_copy(Patterns(clause.permits), std::back_inserter(permitted));
    }
    std::vector<Problem> problems;
    const Ceiling ceiling = ParseCeiling("/ceiling.toml", text, {}, problems);
    ASSERT_TRUE(problems.empty() || !alone) << text << problems[0].ToString();
    if (!problems.empty()) continue;
    ++round;
    size_t passed = 0;
    size_t offenders = 0;
    for (const Sample& sample : samples) {
      const auto offence = absl::c_find_if(sample.deeds, [&](const std::string& deed) {
        return AnyGlobMatches(forbidden, deed) && !AnyGlobMatches(permitted, deed);
      });
      offenders += offence != sample.deeds.end();
      if (!ExcessesOver(ceiling, sample.access, views_).empty()) continue;
      ++passed;
      ASSERT_TRUE(offence == sample.deeds.end()) << *offence << "\nCEILING\n"
                                                 << text << "PROFILE\n"
                                                 << sample.text;
    }
    // Or the line would prove nothing.
    EXPECT_TRUE(!alone || (passed > 0 && offenders > 0)) << text << passed << " " << offenders;
    passes += passed;
  }
  EXPECT_GT(passes, kProfiles * kCeilings / 10);
}

INSTANTIATE_TEST_SUITE_P(Seeds, CeilingProperty, testing::Values(18));

}  // namespace
}  // namespace spawnd::policy::ceiling_property
