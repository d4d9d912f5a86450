#include <gmock/gmock.h>

#include "tests/unit/policy/policy_directory.h"

namespace spawnd::policy {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;

using Changes = PolicyDirectory;
using RootOnly = PolicyDirectory;

std::string Verdict(const std::string& path) { return CheckOnlyRootCanChange(path).ToString(); }

TEST_F(Changes, EachKindIsNoticedAndSoIsItsUndoing) {
  Write("d/a.toml", "[profiles.a]");
  const std::string main = "include = ['d/*.toml', 'd/a.toml', '*.toml', '~/later/*']";
  const Policy policy = Load(main);
  ASSERT_THAT(problems_, IsEmpty());
  Write("d/notes.txt", "no pattern matches this");
  EXPECT_FALSE(FilesHaveChanged(policy));
  for (const std::string name : {"d/b.toml", "home/later/c"}) {
    Write(name, "");
    EXPECT_TRUE(FilesHaveChanged(policy)) << name;
    std::filesystem::remove(Path(name));
    EXPECT_FALSE(FilesHaveChanged(policy)) << name;
  }
  for (const SourceFile& file : policy.files) {
    Write(file.path, file.text + "[");
    EXPECT_TRUE(FilesHaveChanged(policy)) << file.path;
    std::filesystem::remove(file.path);
    EXPECT_TRUE(FilesHaveChanged(policy)) << file.path;
    Write(file.path, file.text);
    EXPECT_FALSE(FilesHaveChanged(policy)) << file.path;
  }
}

TEST_F(Changes, AMatchThatIsGoneOrUnreadableIsAChange) {
  Write("d/empty.toml", "");
  const Policy policy = Load("include = ['d/*.toml']");
  EXPECT_FALSE(FilesHaveChanged(policy));
  std::filesystem::remove(Path("d/empty.toml"));
  EXPECT_TRUE(FilesHaveChanged(policy));
  ASSERT_EQ(mkfifo(Path("d/empty.toml").c_str(), 0600), 0);
  EXPECT_TRUE(FilesHaveChanged(policy));
}

TEST_F(Changes, TheBuiltinPolicyHasNone) { EXPECT_FALSE(FilesHaveChanged(BuiltinPolicy())); }

TEST_F(RootOnly, OnlyRootsFilesPass) {
  Write("secret", "");
  EXPECT_THAT(Verdict(Path("secret")), HasSubstr(geteuid() == 0 ? "OK" : "chown 0 " + dir_));
  EXPECT_THAT(Verdict("secret"), HasSubstr("must be absolute"));
}

TEST_F(RootOnly, EveryStepOfTheWayCounts) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can make root's files";
  Write("real/secret", "");
  Write("links/unused", "");
  std::filesystem::create_symlink("../real/secret", Path("links/link"));
  const std::string path = Path("links/link");
  for (const std::string name : {"links", "real", "real/secret"}) {
    EXPECT_EQ(Verdict(path), "OK");
    ASSERT_EQ(chmod(Path(name).c_str(), 0757), 0);
    EXPECT_THAT(Verdict(path), HasSubstr("chmod go-w " + Path(name)));
    ASSERT_EQ(chmod(Path(name).c_str(), 0755), 0);
  }
  for (const std::string name : {"links", "links/link", "real", "real/secret"}) {
    if (lchown(Path(name).c_str(), 54321, -1) != 0) GTEST_SKIP() << "only one uid here";
    EXPECT_THAT(Verdict(path), HasSubstr(Path(name) + ": belongs to uid 54321"));
    ASSERT_EQ(lchown(Path(name).c_str(), 0, -1), 0);
  }
  std::filesystem::create_symlink("loop", Path("loop"));
  EXPECT_THAT(Verdict(Path("loop")), HasSubstr("too many symbolic links"));
}

TEST_F(RootOnly, AStickyDirectoryProtectsOnlyWhatRootHasPutThere) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can make root's files";
  Write("sticky/secret", "");
  EXPECT_EQ(Verdict(Path("sticky/absent")), "OK");
  ASSERT_EQ(chmod(Path("sticky").c_str(), 01777), 0);
  EXPECT_EQ(Verdict(Path("sticky/secret")), "OK");
  EXPECT_THAT(Verdict(Path("sticky/absent")), HasSubstr("other users can add files"));
  if (chown(Path("sticky/secret").c_str(), 54321, -1) != 0) GTEST_SKIP() << "only one uid here";
  EXPECT_THAT(Verdict(Path("sticky/secret")), HasSubstr("belongs to uid 54321"));
}

}  // namespace
}  // namespace spawnd::policy
