#include <gmock/gmock.h>
#include <grp.h>
#include <pwd.h>

#include "tests/unit/policy/policy_directory.h"

namespace spawnd::policy {
namespace {

using testing::ElementsAre;
using testing::Field;
using testing::IsEmpty;

using Include = PolicyDirectory;
using PolicyLimits = PolicyDirectory;
using PolicyOwner = PolicyDirectory;

std::string Repeat(const std::string& text, int times) {
  std::string result;
  for (int i = 0; i < times; ++i) result += text;
  return result;
}

std::string Profiles(int count, const std::string& body) {
  std::string text;
  for (int i = 0; i < count; ++i) absl::StrAppend(&text, "[profiles.p", i, "]\n", body, "\n");
  return text;
}

TEST_F(Include, ReadsEachMatchOnceInOrder) {
  Write("d/b.toml", "version = 1\n[profiles.b]");
  Write("d/a.toml", "[profiles.a]");
  Write("d/.#a.toml", "an editor's lock file");
  Write("home/x/p.toml", "[profiles.x]");
  Write("home/plain", "");
  const Policy policy =
      Load("include = ['d/*.toml', 'd/a.toml', '*.toml', 'none/*', '~/*/p.toml', '~/*/none']");
  ASSERT_THAT(problems_, IsEmpty());
  const auto file = [&](const char* name) { return Field(&SourceFile::path, Path(name)); };
  EXPECT_THAT(policy.files, ElementsAre(file("policy.toml"), file("d/a.toml"), file("d/b.toml"),
                                        file("home/x/p.toml")));
  EXPECT_EQ(policy.profiles.size(), 3);
  EXPECT_EQ(policy.include_patterns.at(4), Path("home/*/p.toml"));
}

TEST_F(Include, ABadFileIsReportedOnce) {
  const std::string main = "include = ['i.toml']\n[profiles.p]\nextends = 'base'";
  Load(main);
  ExpectOneProblem("i.toml: cannot open");
  for (const auto& [text, message] : std::vector<std::pair<std::string, std::string>>{
           {"include = []\n[profiles.base]", "only the main policy"},
           {"version = 2\n[profiles.base]", "only version = 1"},
           {"[profiles.base]\n[profiles.p]", "already defined at " + Path("policy.toml:3")},
           {"[profiles.base", "invalid TOML"},
           {"\xff\xfe", "UTF-16"}}) {
    Write("i.toml", text);
    Load(main);
    ExpectOneProblem(message);
  }
}

TEST_F(Include, AFifoOrDirectoryIsRefusedWithoutWaiting) {
  ASSERT_EQ(mkfifo(Path("fifo").c_str(), 0600), 0);
  for (const std::string name : {"fifo", "."}) {
    Load("include = ['" + name + "']");
    ExpectOneProblem("not a regular file");
  }
}

TEST_F(PolicyLimits, TheLargestPolicyLoads) {
  const std::string body = "env.allow = ['A']\nenv.set.B = '" + std::string(750, 'b') + "'";
  std::string text = Profiles(10'000, body);
  text.resize((8 << 20) - strlen("version = 1\n"), '#');
  EXPECT_EQ(Load(text).profiles.size(), 10'000);
  Load(text + "#");
  ExpectOneProblem("limit of 8 MiB");
}

TEST_F(PolicyLimits, ARefusalNamesTheLimit) {
  Write("a.toml", std::string(5 << 20, '#'));
  Write("b.toml", std::string(5 << 20, '#'));
  Write("c.toml", std::string(5 << 20, '#'));
  for (const auto& [text, message] : std::vector<std::pair<std::string, std::string>>{
           {"include = ['?.toml']", "8 MiB"},
           {Profiles(10'001, ""), "10,000 profiles"},
           {Profiles(999, "extends = 'big'") + "[profiles.big]\ndescription = '" +
                std::string(1 << 20, 'x') + "'",
            "256 MiB"},
           {"a = " + Repeat("[", 100'000), "nested past the limit"},
           {"a = " + Repeat("{a=", 100'000), "nested past the limit"},
           {Repeat("a.", 500'000) + "a = 1", "128 parts"},
           {"[" + Repeat(R"(a . '.=' ."\".".)", 100'000) + "a]", "128 parts"},
           {"[profiles.p]\ncommands = [[" + Repeat("'a',", 257) + "]]", "256 words"}}) {
    Load(text);
    ExpectOneProblem(message);
  }
}

TEST_F(PolicyLimits, ALongLineOfDottedTextIsNoKey) {
  Load("[profiles.p]\nworkspace.hide = [" + Repeat("'a.b.c', ", 5000) + "]");
  EXPECT_THAT(problems_, IsEmpty());
}

TEST_F(PolicyOwner, WhatOthersCanWriteIsRefusedWithTheFix) {
  Write("d/a.toml", "");
  Write("d/b.toml", "");
  Write("target/deep/t.toml", "");
  std::filesystem::create_directory(Path("empty"));
  std::filesystem::create_symlink("target/deep/t.toml", Path("link.toml"));
  Load("include = ['d/*.toml', 'empty/*.toml', 'link.toml']");
  ASSERT_THAT(problems_, IsEmpty());
  for (const std::string name : {"", "policy.toml", "d", "d/a.toml", "empty", "target"}) {
    ASSERT_EQ(chmod(Path(name).c_str(), 0757), 0);
    Load();
    ExpectOneProblem("chmod go-w " + Path(name));
    ASSERT_EQ(chmod(Path(name).c_str(), 0755), 0);
  }
  ASSERT_EQ(chmod(Path("d").c_str(), 01777), 0);
  Load();
  EXPECT_THAT(problems_, IsEmpty());
}

TEST_F(PolicyOwner, OnlyAPrivateGroupMayWrite) {
  Load("");
  ASSERT_EQ(chmod(Path("policy.toml").c_str(), 0664), 0);
  const passwd* user = getpwuid(geteuid());
  const group* entry = getgrgid(getegid());
  const bool is_private = user != nullptr && entry != nullptr && entry->gr_mem[0] == nullptr &&
                          std::string(user->pw_name) == entry->gr_name;
  Load();
  EXPECT_EQ(problems_.empty(), is_private);
  // Only root can give the file to a group that it is not in.
  if (chown(Path("policy.toml").c_str(), -1, 54321) == 0) {
    Load();
    ExpectOneProblem("chmod go-w");
  }
}

TEST_F(PolicyOwner, AnotherUsersFileIsRefused) {
  Load("");
  // Root's files are always trusted, so root gives this one away.
  const uid_t file_owner = geteuid() == 0 ? 54321 : geteuid();
  if (chown(Path("policy.toml").c_str(), file_owner, -1) != 0) GTEST_SKIP() << "only one uid here";
  EXPECT_TRUE(LoadPolicy(Path("policy.toml"), {.owner = file_owner}).ok());
  EXPECT_THAT(LoadPolicy(Path("policy.toml"), {.owner = 54322}).status().ToString(),
              testing::HasSubstr("chown 54322 " + Path("policy.toml")));
}

}  // namespace
}  // namespace spawnd::policy
