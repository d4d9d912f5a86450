#include <gmock/gmock.h>

#include "tests/unit/policy/policy_directory.h"

namespace spawnd::policy {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

class ResourceLimits : public PolicyDirectory {
 protected:
  Profile Read(const std::string& line) {
    Policy policy = Load("[profiles.p]\n" + line);
    EXPECT_THAT(problems_, IsEmpty()) << line;
    return policy.profiles["p"];
  }

  void ExpectRefused(const std::string& key, const Strings& values, const std::string& message) {
    for (const std::string& value : values) {
      SCOPED_TRACE(value);
      Load(absl::StrCat("[profiles.p]\n", key, " = ", value));
      ExpectOneProblem(message);
      EXPECT_THAT(refusal_, Not(HasSubstr("canary")));
    }
  }
};
using PolicyCredentials = ResourceLimits;

TEST_F(ResourceLimits, MemoryIsInPowersOf1024) {
  const std::map<std::string, uint64_t> sizes = {{"4096K", 4 << 20},    {"4M", 4 << 20},
                                                 {"512MiB", 512 << 20}, {"1.5GiB", 3 << 29},
                                                 {"2G", 2ULL << 30},    {"4096T", 1ULL << 52}};
  for (const auto& [text, bytes] : sizes) {
    EXPECT_EQ(Read("limits.memory = '" + text + "'").limits.memory_bytes, bytes) << text;
  }
  ExpectRefused("limits.memory",
                {"536870912", "1.5", "'536870912'", "''", "'G'", "'iB'", "'2GB'", "'2g'", "'2 G'",
                 "'-2G'", "'1e3M'", "'1.2.3G'", "'infG'", "'50%'", "'canary'", "true"},
                R"(such as "512M")");
  ExpectRefused("limits.memory", {"'0M'", "'4095K'", "'4097T'", "'99999999999999999999999T'"},
                R"(at least "4M")");
}

TEST_F(ResourceLimits, CpusIsAWholeNumberOrAFraction) {
  EXPECT_EQ(Read("limits.cpus = 2").limits.cpus, 2);
  EXPECT_EQ(Read("limits.cpus = 0.01").limits.cpus, 0.01);
  ExpectRefused("limits.cpus", {"0", "-1", "0.009", "65537", "inf", "nan", "'2'", "true"},
                "from 0.01");
}

TEST_F(ResourceLimits, ProcessesIsWithinTheKernelsRange) {
  EXPECT_EQ(Read("limits.processes = 1").limits.processes, 1);
  EXPECT_EQ(Read("limits.processes = 4194303").limits.processes, 4194303);
  ExpectRefused("limits.processes", {"0", "-1", "4194304", "1.5", "'9'"}, "from 1 to 4194303");
}

TEST_F(ResourceLimits, EachIsInheritedByItself) {
  const Profile child = Read(R"(extends = "base"
limits.cpus = 0.5
[profiles.base]
limits = { memory = "1G", cpus = 4, processes = 64 })");
  EXPECT_TRUE(child.limits == (Limits{.memory_bytes = 1 << 30, .cpus = 0.5, .processes = 64}));
}

TEST_F(PolicyCredentials, ANameIsOneFileName) {
  EXPECT_TRUE(Read("secrets.A.credential = 'api.token'").secrets["A"] ==
              (SecretSource{.credential = "api.token", .directory = dir_}));
  ExpectRefused(
      "secrets.A.credential",
      {"''", "'.'", "'..'", "'../canary'", "'/canary'", "'" + std::string(256, 'x') + "'"},
      "a systemd credential's name");
}

TEST_F(PolicyCredentials, ASecretHasOneSource) {
  ExpectRefused("secrets.A",
                {"{ credential = 'c', file = 'f' }", "{ credential = 'c', command = ['c'] }",
                 "{ credential = 'c', file = 'f', command = ['c'] }"},
                "exactly one");
}

}  // namespace
}  // namespace spawnd::policy
