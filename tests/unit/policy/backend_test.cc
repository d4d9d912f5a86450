#include "policy/plan/backends/backend.h"

#include <gmock/gmock.h>

#include "policy/model/env/environment.h"
#include "tests/unit/policy/policy_directory.h"

namespace spawnd::policy {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::Not;

constexpr char kSsh[] = "backend = { type = 'ssh', host = 'h', unconfined = true }\n";
constexpr char kContainer[] = "backend = { type = 'container', image = 'i' }\n";

class Backends : public PolicyDirectory {
 protected:
  // `text` starts on line 3.
  Profile Read(const std::string& text) {
    Policy policy = Load("[profiles.p]\n" + text);
    EXPECT_THAT(problems_, IsEmpty()) << text;
    return policy.profiles["p"];
  }

  Strings Refused(const std::string& text, bool system = false) {
    Strings keys;
    for (const Unenforceable& found : UnenforceableKeys(Read(text), system)) {
      keys.push_back(found.key);
    }
    return keys;
  }
};

TEST_F(Backends, EveryKeyIsRead) {
  EXPECT_TRUE(Read("").backend == Backend());
  EXPECT_TRUE(Read(R"([profiles.p.backend]
type = "ssh"
host = "Build.Example"
user = "ci"
port = 2222
identity = "~/key"
known_hosts = "hosts"
cwd = "work"
unconfined = true)")
                  .backend == (Backend{.type = Backend::Type::kSsh,
                                       .user = "ci",
                                       .cwd = "work",
                                       .host = "build.example",
                                       .port = 2222,
                                       .identity = "~/key",
                                       .known_hosts = Strings{Path("hosts")}}));
  EXPECT_TRUE(
      Read("backend = { type = 'container', image = 'a/b:1', user = 7, cwd = '/srv' }").backend ==
      (Backend{.type = Backend::Type::kContainer,
               .user = "7",
               .cwd = "/srv",
               .engine = "podman",
               .image = "a/b:1"}));
}

TEST_F(Backends, AMistakeIsNamed) {
  const std::string ssh = "type = 'ssh', unconfined = true, ";
  const std::string container = "type = 'container', ";
  const std::map<std::string, std::string> mistakes = {
      {"type = 'vm', host = 'h'", R"("container")"},
      {"host = 'h'", R"(needs type = "ssh")"},
      {"type = 'local', cwd = '/'", R"("ssh" or "container")"},
      {"type = 'ssh', host = 'h'", "unconfined = true"},
      {"type = 'ssh', host = 'h', unconfined = false", "unconfined = true"},
      {ssh + "user = 'u'", R"(needs "host")"},
      {ssh + "host = 'u@h'", "name or address alone"},
      {ssh + "host = 'h:22'", "name or address alone"},
      {ssh + "host = '-oProxyCommand'", "name or address alone"},
      {ssh + "host = 'h', user = '-l'", "a user's name"},
      {ssh + "host = 'h', user = '1:1'", "name of an account"},
      {ssh + "host = 'h', port = 65536", "from 1 to 65535"},
      {ssh + "host = 'h', port = '22'", "from 1 to 65535"},
      {ssh + "host = 'h', known_hosts = []", "at least one file"},
      {ssh + "host = 'h', image = 'i'", R"(needs type = "container")"},
      {container + "user = 'u'", R"(needs "image")"},
      {container + "image = '--privileged'", "an image's name"},
      {container + "image = 'i', engine = 'lxc'", R"("podman")"},
      {container + "image = 'i', cwd = 'srv'", "absolute path"},
      {container + "image = 'i', port = 22", R"(needs type = "ssh")"},
      {container + "imag = 'i'", R"("image")"}};
  for (const auto& [keys, message] : mistakes) {
    SCOPED_TRACE(keys);
    Load("[profiles.p]\nbackend = { " + keys + " }");
    ExpectOneProblem(message);
  }
}

TEST_F(Backends, AChildsBackendReplacesItsParentsWhole) {
  const std::string parent = std::string("\nextends = 'base'\n[profiles.base]\n") + kSsh;
  EXPECT_EQ(Read(parent).backend.host, "h");
  const Profile child = Read("backend.type = 'local'" + parent);
  EXPECT_TRUE(child.backend == Backend());
  EXPECT_FALSE(child.origins.Find("backend.host").has_value());
}

TEST_F(Backends, EachRefusesWhatItCannotEnforce) {
  const std::map<std::string, std::string> not_on_ssh = {
      {"may_spawn", "['p']"},          {"env.path", "['/opt']"},
      {"workspace.roots", "['/srv']"}, {"workspace.hide", "['a']"},
      {"filesystem.read", "['/a']"},   {"filesystem.home", "'profile'"},
      {"network.mode", "'none'"},      {"syscalls.allow", "['@debug']"},
      {"limits.memory", "'1G'"}};
  for (const auto& [key, value] : not_on_ssh) {
    const std::string line = absl::StrCat(key, " = ", value);
    EXPECT_THAT(Refused(line), IsEmpty());
    EXPECT_THAT(Refused(kSsh + line), ElementsAre(key));
    const bool in_container = key != "may_spawn" && key != "syscalls.allow";
    EXPECT_EQ(Refused(kContainer + line).empty(), in_container) << key;
  }
  EXPECT_THAT(Refused(absl::StrCat(kSsh, "network.mode = 'host'\nworkspace.roots = []")),
              IsEmpty());
  EXPECT_THAT(Refused(kSsh, true), ElementsAre("backend.type"));
  EXPECT_THAT(Refused(kContainer, true), ElementsAre("backend.type"));
}

TEST_F(Backends, SshClaimsFewerGuarantees) {
  EXPECT_THAT(Guarantees(Read(kContainer)), Contains("Own secrets"));
  EXPECT_THAT(Guarantees(Read(kSsh)), Not(Contains("Own secrets")));
}

TEST_F(Backends, IdleIsADuration) {
  EXPECT_FALSE(Read("").limits.idle.has_value());
  EXPECT_EQ(Read("limits.idle = '30m'").limits.idle, absl::Minutes(30));
  for (const std::string value : {"30", "'30'", "'0s'", "'-1m'"}) {
    Load("[profiles.p]\nlimits.idle = " + value);
    ExpectOneProblem("policy.toml:3:");
  }
}

TEST_F(Backends, AKeysOriginIsTheLineInForce) {
  const Profile profile = Read(R"(extends = "base"
limits.cpus = 1
[profiles.base]
limits.cpus = 2
limits.memory = "1G")");
  const auto origin = [&profile](const std::string& key) {
    const Origins::Place place = profile.origins.Find(key).value_or(Origins::Place());
    return absl::StrCat(place.profile, ":", place.line);
  };
  EXPECT_THAT((Strings{origin(""), origin("limits.cpus"), origin("limits.memory"), origin("env")}),
              ElementsAre("p:2", "p:4", "base:7", ":0"));
}

TEST_F(Backends, MovingAKeyChangesNoProfile) {
  EXPECT_TRUE(Read("limits.cpus = 1") == Read("\n\nlimits.cpus = 1"));
}

TEST_F(Backends, ManagedNamesAreThoseTheProfileOwnsPresentOrNot) {
  EXPECT_EQ(ManagedNames(Read(R"(secrets.F.file = "absent"
[profiles.p.env]
files = ["absent.env"]
allow = ["A_*"]
inherit = ["B"]
from_caller = ["C", "B"]
set = { D = "value" }
unset = ["E"])")),
            "A_* B C D E F SPAWND_MANAGED SPAWND_PROFILE");
}

}  // namespace
}  // namespace spawnd::policy
