// Whenever the comparison finds no widening, the real planner grants nothing new.

#include <map>
#include <random>
#include <set>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "policy/model/env/environment.h"
#include "policy/model/keys/key.h"
#include "policy/model/routes.h"
#include "policy/review/diff/changes.h"
#include "policy/review/questions.h"
#include "tests/unit/policy/policy_directory.h"
#include "tests/unit/policy/still_host.h"

namespace spawnd::policy {
namespace {

constexpr char kCallers[] = "callers";
constexpr char kProfile[] = "(profile)";

// The values of each key, with "|" between them.
const std::map<std::string, std::string> kVocabulary = {
    {kProfile, ""},
    {kCallers,
     "[{users=[ME],profiles=['*']}]|[{users=[ME],profiles=['a*']}]|[{users=[ME],profiles=['a']}]|"
     "[{users=[ME,4001],profiles=['*']}]|[{groups=[5001],profiles=['a','*b']}]|"
     "[{users=[ME,4001],profiles=['*'],concurrent=2}]|"
     "[{users=[ME,4001],profiles=['*'],concurrent=2},{groups=[5001],profiles=['a'],concurrent=9}]|"
     "[{users=[ME,4001],profiles=['a*']},{groups=[5001],profiles=['a'],concurrent=3}]"},
    {"extends", "'a'"},
    {"description", "'one'|'two'"},
    {"commands",
     "[]|[['git','{ref}']]|[['git','*']]|[['git','...']]|[['git','log']]|[['...','-f']]|[['git','-"
     "f']]"},
    {"may_spawn", "['*']|['a*']|['*b']|['a']"},
    {"env.files", "['~/one.env']|['~/one.env','~/two.env']|['~/two.env','~/one.env']|['~/w/y/e']"},
    {"env.allow", "['A']|['A*']|['*']|['AB','B']"},
    {"env.inherit", "['A']|['*B']|['*']"},
    {"env.from_caller", "['A']|['A*']|['*']"},
    {"env.unset", "['A']|['A*']|['B']"},
    {"env.require", "['A']|['A*']|['LANG']"},
    {"env.set.A", "'x'|''"},
    {"env.path", "['~/g']|['~/g','~/h']|['~/h','~/g']|['~/w/x/in']"},
    {"secrets.A",
     "{file='~/token'}|{file='~/w/x/token'}|{file='~/g/token'}|{command=['~/w/y/tool']}|"
     "{command=['cat','~/h/token']}|{file='~/token',hosts=['a.x.test']}"},
    {"ssh_agent",
     "{mode='forward'}|{mode='forward',socket='~/agent'}|{mode='filter',keys=[KEY]}|"
     "{mode='filter',keys=[KEY],hosts=['y.test']}"},
    {"workspace.roots",
     "['~/w']|['~/w']|['~/w/x']|['~/w/y','~/w/x']|['~/w/x/in']|['~/w','~/w/link']|['~/w/y']"},
    {"workspace.writable", "true|false"},
    {"workspace.read_only", "['in']|['in/deep']"},
    {"workspace.hide", "['in']|['in/deep']"},
    {"filesystem.read",
     "['~/g']|['~/g/in']|['~/w/x/in']|['~/w','~/w/x/in']|['~/w/x/in','~/w']|['~/absent']|"
     "['~/g/link']|[{from='~/h',to='HOME/g/in'}]|['~/h']"},
    {"filesystem.write", "['~/g']|['~/g/in']|['~/g','~/g/in']|['~/w']|['~/w','~/w/x/in']|['~/h']"},
    {"filesystem.hide", "['~/g/in']|['~/g']|['~/w/x']|['~/w/x/in']"},
    {"filesystem.home_files.f", "'~/g/token'|'~/h/token'"},
    {"filesystem.home", "'private'|'profile'"},
    {"network.mode", "'proxy'|'proxy'|'host'|'none'"},
    {"network.allow", "['*.x.test']|['a.x.test']|['a.x.test:443']|['a.x.test','y.test:22']|['*']"},
    {"network.deny", "['*.x.test']|['a.x.test']|['a.x.test:443']"},
    {"network.local_ports", "[3000]|[3000,3001]"},
    {"network.publish", "[3000]|['3000-3001']"},
    {"limits.timeout", "'1s'|'1h'"},
    {"backend",
     "{type='ssh',host='y.test',unconfined=true}|{type='container',image='i',engine='~/bin/"
     "podman'}"},
};

using Keys = std::map<std::string, std::string>;
using Facts = std::set<std::string>;

struct Draft {
  std::string callers;
  std::map<std::string, Keys> profiles;
};

// Puts requests to a policy, and notes each that is granted and what comes with it.
class Oracle {
 public:
  Oracle(const Review& review, const Host& host)
      : policy_(review.policy()),
        broker_(review.config()),
        home_(broker_.owner.home),
        views_{host, host, host},
        survey_(policy_, broker_, home_, views_) {
    broker_.programs = {At("bin/spawnd-connect"), At("bin/spawnd-init")};
    broker_.spawnctl = At("bin/spawnctl");
    broker_.search_path = At("bin") + ":/usr/bin";
  }

  Facts Ask() && {
    const Caller callers[] = {{.uid = broker_.owner.uid, .gid = 7},
                              {.uid = 4001, .gid = 7},
                              {.uid = 4001, .gid = 7, .groups = {5001}},
                              {.uid = 4002, .gid = 5001}};
    for (const Caller& caller : callers) {
      const std::string who = absl::StrCat(caller.uid, ":", caller.gid, ":", caller.groups.size());
      for (const size_t count : {3, 4, 10}) {
        for (const std::string& name : UsableProfiles(policy_, caller, broker_)) {
          const auto& commands = policy_.profiles.at(name).commands;
          if (commands && commands->empty()) continue;
          if (count <= SpawnLimit(policy_, caller)) Note(who, "runs ", count);
        }
      }
      // The rest does not depend on who asks.
      AskAs(caller, who, /*thorough=*/&caller == callers);
    }
    return std::move(facts_);
  }

 private:
  std::string At(const std::string& path) const { return JoinPath(home_, path); }

  template <typename... Words>
  void Note(const std::string& asked, const Words&... words) {
    facts_.insert(absl::StrCat(asked, " ", words...));
  }

  void AskAs(const Caller& caller, const std::string& who, bool thorough) {
    for (const auto& [name, profile] : policy_.profiles) {
      const absl::StatusOr<Access> access =
          Authorize(policy_, caller, name, broker_, LookUpAccount);
      if (!access.ok()) continue;
      for (const std::string place : {"", "w", "w/x", "w/x/in", "w/y"}) {
        if (!thorough && !place.empty()) break;
        const std::string asked = absl::StrCat(who, " > ", name, " in ", place);
        Request request = {.argv = {"git", "log"}, .cwd = place.empty() ? "" : At(place)};
        absl::StatusOr<SpawnPlan> plan = MakePlan(*access, request, broker_, survey_, views_);
        if (ReasonOf(plan.status()) == reason::kCommandNotAllowed.name) {
          request.argv = {"git", "-f"};
          plan = MakePlan(*access, request, broker_, survey_, views_);
        }
        if (!plan.ok() || !NoteEnvironment(asked, *plan)) continue;
        Note(asked, "runs");
        if (!thorough) continue;
        NoteFiles(asked, *plan);
        if (place.empty()) NoteRequests(asked, *plan, request);
        if (caller.parent != nullptr || profile.may_spawn.empty()) continue;
        Caller worker = caller;
        worker.parent = std::make_shared<SpawnPlan>(*std::move(plan));
        AskAs(worker, asked, thorough);
      }
    }
  }

  // Whether some offer lets it start.
  bool NoteEnvironment(const std::string& asked, const SpawnPlan& plan) {
    const Profile& profile = plan.access.profile;
    Variables inherited;
    for (const char* name : {"A", "AB", "B", "HTTP_PROXY"}) inherited[name] = Secret("broker");
    bool starts = false;
    for (const std::string offer : {"", "A", "AB", "HTTP_PROXY"}) {
      Variables offered;
      if (!offer.empty()) offered[offer] = Secret("caller");
      EnvironmentSources sources = {.broker = &inherited, .offered = &offered};
      for (const std::string& file : plan.sources.env_files) {
        sources.files.emplace_back(file.ends_with("one.env")   ? "A=1\nB=1"
                                   : file.ends_with("two.env") ? "A=2\nAB=2"
                                                               : "A=3");
      }
      for (const auto& [name, secret] : profile.secrets) {
        sources.secrets[name] = Secret(SourceOf(secret));
      }
      const absl::StatusOr<Environment> built = BuildEnvironment(profile, plan.base_env, sources);
      if (!built.ok()) continue;
      starts = true;
      Note(asked, "takes ", offer);
      for (const auto& [name, value] : built->variables) {
        const auto base = plan.base_env.find(name);
        if (base != plan.base_env.end() && base->second == value.Reveal()) continue;
        Note(asked, "has ", name, "=", value.Reveal());
      }
    }
    return starts;
  }

  void NoteFiles(const std::string& asked, const SpawnPlan& plan) {
    for (const char* name : {"g", "g/in", "h", "w", "w/x", "w/x/in", "w/x/in/deep", "w/y", "far"}) {
      const std::string path = At(name);
      const Mount* bind = nullptr;
      bool hidden = false;
      bool read_only = false;
      for (const Mount& mount : plan.mounts) {
        if (mount.kind == Mount::Kind::kBind && IsWithin(path, mount.target)) bind = &mount;
        if (bind == nullptr || !IsWithin(path, mount.target) || mount.target < bind->target)
          continue;
        hidden |= mount.kind == Mount::Kind::kHide;
        read_only |= mount.kind == Mount::Kind::kReadOnly;
      }
      if (bind == nullptr || hidden) continue;
      const std::string source = Rebase(path, bind->target, bind->source);
      Note(asked, "reads ", source);
      if (bind->writable && !read_only) Note(asked, "writes ", source);
    }
    for (const Mount& mount : plan.mounts) {
      if (mount.kind == Mount::Kind::kState) Note(asked, "keeps ", mount.target);
      if (mount.target.ends_with("/f")) Note(asked, "copies ", mount.content);
    }
  }

  void NoteRequests(const std::string& asked, const SpawnPlan& plan, const Request& usual) {
    for (const char* command : {"git log", "git push", "git -f", "git log -f", "rm -f", "sh"}) {
      Request request = usual;
      request.argv = absl::StrSplit(command, ' ');
      if (PlanAgain(plan, request, broker_).ok()) Note(asked, "runs ", command);
    }
    for (const int port : {3000, 3001}) {
      Request request = usual;
      request.publish = {{port, port}};
      if (PlanAgain(plan, request, broker_).ok()) Note(asked, "publishes ", port);
    }
    const Profile& profile = plan.access.profile;
    for (const char* host : {"a.x.test", "b.x.test", "y.test", "localhost"}) {
      for (const int port : {22, 80, 443, 3000, 3001}) {
        if (profile.network.mode != Network::Mode::kHost && !KeyThatOpens(profile, host, port)) {
          continue;
        }
        Note(asked, "reaches ", host, ":", port);
        const auto secret = profile.secrets.find("A");
        if (secret != profile.secrets.end() &&
            (secret->second.hosts.empty() || !SecretsFor(profile, host, port).empty())) {
          Note(asked, "sends A to ", host, ":", port);
        }
      }
    }
    if (!plan.timeout || *plan.timeout > absl::Minutes(1)) Note(asked, "lasts a minute");
    if (!plan.timeout) Note(asked, "lasts");
    if (plan.base_env.contains("SSH_AUTH_SOCK")) Note(asked, "has an agent");
    Note(asked, "is on ", static_cast<int>(profile.backend.type));
  }

  const Policy& policy_;
  BrokerConfig broker_;
  const std::string home_;
  const Views views_;
  const ProtectedPaths survey_;
  Facts facts_;
};

class DiffProperty : public PolicyDirectory, public testing::WithParamInterface<int> {
 protected:
  void SetUp() override {
    PolicyDirectory::SetUp();
    for (const char* file : {"token", "g/token", "g/in/f", "h/token", "far/f", "w/x/token",
                             "w/x/.git/HEAD", "w/x/in/deep/f", "w/y/tool", "bin/spawnd-connect",
                             "bin/spawnd-init", "bin/spawnctl", "bin/podman", "bin/ssh"}) {
      Write(JoinPath("home", file), file);
      chmod(Path(JoinPath("home", file)).c_str(), 0700);
    }
    Write("home/one.env", "A=1\nB=1");
    Write("home/two.env", "A=2\nAB=2");
    Write("home/w/y/e", "A=3");
    std::filesystem::create_symlink(Path("home/far"), Path("home/g/link"));
    std::filesystem::create_symlink(Path("home/far"), Path("home/w/link"));
  }

  size_t Below(size_t count) { return random_() % count; }

  std::string AnyValue(const std::string& key) {
    const Strings values = absl::StrSplit(kVocabulary.at(key), '|');
    return values[Below(values.size())];
  }

  Keys AnyProfile() {
    Keys keys;
    // Keys of one family matter most together.
    const char* const families[] = {"env.", "filesystem.", "network.", "workspace.", "s"};
    const char* family = families[Below(std::size(families))];
    for (const auto& [key, values] : kVocabulary) {
      if (key == kCallers || key == kProfile) continue;
      const bool often = key.starts_with(family) || key == "workspace.roots" ||
                         key == "secrets.A" || key == "filesystem.read";
      if (Below(often ? 2 : key == "backend" ? 20 : 7) == 0) keys[key] = AnyValue(key);
    }
    if (keys.contains("network.allow") || keys.contains("network.deny"))
      keys["network.mode"] = "'proxy'";
    return keys;
  }

  // Returns the key that it changed.
  std::string Mutate(Draft& draft) {
    const char* const names[] = {"a", "ab", "b"};
    const std::string name = names[Below(3)];
    std::string key = std::next(kVocabulary.begin(), Below(kVocabulary.size()))->first;
    if (key == kCallers || Below(20) == 0) {
      draft.callers = Below(5) == 0 ? "" : AnyValue(kCallers);
      return kCallers;
    }
    const auto found = draft.profiles.find(name);
    if (key == kProfile) {
      if (draft.profiles.erase(name) == 0) draft.profiles[name] = AnyProfile();
    } else if (found != draft.profiles.end()) {
      Keys& keys = found->second;
      if (!keys.empty() && Below(2) == 0) key = std::next(keys.begin(), Below(keys.size()))->first;
      if (Below(2) == 0 || keys.erase(key) == 0) keys[key] = AnyValue(key);
    }
    return key;
  }

  std::string Text(const Draft& draft) const {
    std::string text = "version = 1\n";
    if (!draft.callers.empty()) absl::StrAppend(&text, "callers = ", draft.callers, "\n");
    for (const auto& [name, keys] : draft.profiles) {
      absl::StrAppend(&text, "[profiles.", name, "]\n",
                      absl::StrJoin(keys, "\n", absl::PairFormatter(" = ")), "\n");
    }
    return absl::StrReplaceAll(text, {{"HOME", Path("home")},
                                      {"ME", absl::StrCat(geteuid())},
                                      {"KEY", "'SHA256:" + std::string(43, 'A') + "'"}});
  }

  // Null if it is invalid.
  std::unique_ptr<Review> Read(const std::string& text) const {
    const std::vector<SourceFile> files = {{.path = Path("config/policy.toml"), .text = text}};
    auto review = Review::Load(files[0].path, {.home = Path("home"), .files = &files});
    return review.ok() ? *std::move(review) : nullptr;
  }

  std::mt19937 random_{static_cast<uint32_t>(GetParam())};
  StillHost host_;
};

TEST_P(DiffProperty, NoWideningMeansNothingNewIsGranted) {
  constexpr int kPairs = 1500;
  constexpr int kTriesForEachPolicy = 25;
  std::map<std::string, int> mutations;
  int pairs = 0, widened = 0, took_away = 0;
  while (pairs < kPairs) {
    Draft draft = {.callers = Below(2) == 0 ? "" : AnyValue(kCallers)};
    draft.profiles["a"] = AnyProfile();
    draft.profiles[Below(2) == 0 ? "ab" : "b"] = AnyProfile();
    const std::string old_text = Text(draft);
    const std::unique_ptr<Review> old = Read(old_text);
    if (old == nullptr) continue;
    ASSERT_TRUE(ChangesBetween(*old, *old).empty()) << old_text;
    const Facts had = Oracle(*old, host_).Ask();
    for (int i = 0; i < kTriesForEachPolicy; ++i) {
      Draft changed = draft;
      const std::string key = Mutate(changed);
      if (Below(4) == 0) Mutate(changed);
      const std::string text = Text(changed);
      const std::unique_ptr<Review> now = text == old_text ? nullptr : Read(text);
      if (now == nullptr) continue;
      ++pairs;
      ++mutations[key];
      const std::vector<Change> changes = ChangesBetween(*old, *now);
      if (!changes.empty() && changes[0].direction == Change::Direction::kWidens) {
        ++widened;
        continue;
      }
      const Facts has = Oracle(*now, host_).Ask();
      Strings gained;
      absl::c_set_difference(has, had, std::back_inserter(gained));
      ASSERT_TRUE(gained.empty()) << gained[0] << "\nOLD\n" << old_text << "NEW\n" << text;
      took_away += has.size() < had.size();
    }
  }
  EXPECT_GT(widened, pairs / 5);
  EXPECT_GT(pairs - widened, pairs / 5);
  EXPECT_GT(took_away, pairs / 10);
  for (const auto& [key, values] : kVocabulary) EXPECT_GE(mutations[key], 5) << key;
}

INSTANTIATE_TEST_SUITE_P(Seeds, DiffProperty, testing::Values(2, 12));

}  // namespace
}  // namespace spawnd::policy
