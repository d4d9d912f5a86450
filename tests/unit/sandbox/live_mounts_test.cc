#include <thread>

#include "tests/unit/sandbox/fixture.h"

namespace spawnd::sandbox {
namespace {

using Cover = Step::Cover;

// A shell in a sandbox that has the scratch directory as /work.
class LiveMountsTest : public SandboxTest {
 protected:
  void SetUp() override {
    SandboxTest::SetUp();
    for (const char* name : {"config", "secret", "kept", "hooks/old", "private/key"}) {
      Write(name, "host\n");
    }
    Bind(dir_, "/work").set_writable(true);
    Add("/tmp/config").mutable_file()->set_content("own\n");
    spec_.mutable_steps()->rbegin()->mutable_file()->set_mode(0644);
    Add("/tmp/hooks").mutable_directory();
  }

  void TearDown() override {
    sandbox_.reset();
    SandboxTest::TearDown();
  }

  void Start() {
    sandbox_ = launcher_->Launch(spec_).value();
    WorkerSpec shell = Command({"sh"});
    shell.set_input(WorkerSpec::PIPE);
    shell.set_cwd("/work");
    shell_ = sandbox_->Run(shell, Environment()).value();
  }

  std::string Ask(const std::string& script) const {
    EXPECT_TRUE(WriteAll(shell_.input.get(), "(" + script + ") 2>/dev/null; printf @\n").ok());
    std::string answer;
    for (char c = 0; read(shell_.output.get(), &c, 1) == 1 && c != '@';) answer += c;
    return answer;
  }

  void Want(const std::string& name, Cover::Kind kind, const std::string& from = "") {
    Step& step = *covers_.add_steps();
    step.set_target("/work/" + name);
    step.mutable_cover()->set_kind(kind);
    step.mutable_cover()->set_from(from);
    step.mutable_cover()->set_if_needed(true);
  }

  void WantEachKind() {
    Want("config", Cover::LINK, "/tmp/config");
    Want("hooks", Cover::DIRECTORY, "/tmp/hooks");
    Want("secret", Cover::HIDE);
    Want("private", Cover::HIDE);
    Want("kept", Cover::READ_ONLY);
    Want("kept", Cover::PIN);
  }

  void ExpectEachKind() {
    EXPECT_EQ(Ask("cat config secret kept; ls hooks private"), "own\nhost\nhooks:\n\nprivate:\n");
    EXPECT_EQ(Ask("for f in config hooks secret private kept; do "
                  "mv $f x && echo $f; rm -d $f && echo $f; done; echo >kept && echo written"),
              "");
    EXPECT_EQ(Ask("echo more >>config; echo new >hooks/new; cat /tmp/config /tmp/hooks/new"),
              "own\nmore\nnew\n");
    EXPECT_EQ(ReadFile(dir_ + "/config", 99).value(), "host\n");
    EXPECT_FALSE(std::filesystem::exists(dir_ + "/hooks/new"));
  }

  absl::Status Place() { return sandbox_->mounts().Cover(covers_); }
  // The first mounter makes them all shared.
  std::string Mounts() const { return Ask("sed 's/ shared:[0-9]*//' /proc/self/mountinfo"); }

  std::unique_ptr<Sandbox> sandbox_;
  Worker shell_;
  SandboxSpec covers_;
};

TEST_F(LiveMountsTest, EachKindHoldsInARunningSandboxAndIsNotStacked) {
  Start();
  EXPECT_EQ(Ask("cat config secret private/key; ls hooks"), "host\nhost\nhost\nold\n");
  WantEachKind();
  ASSERT_EQ(Place(), absl::OkStatus());
  ExpectEachKind();
  const std::string before = Mounts();
  ASSERT_EQ(Place(), absl::OkStatus());
  EXPECT_EQ(Mounts(), before);
}

TEST_F(LiveMountsTest, EachKindHoldsFromTheStartAndIsNotStacked) {
  WantEachKind();
  spec_.mutable_steps()->MergeFrom(covers_.steps());
  Start();
  ExpectEachKind();
  const std::string before = Mounts();
  ASSERT_EQ(Place(), absl::OkStatus());
  EXPECT_EQ(Mounts(), before);
}

TEST_F(LiveMountsTest, ACoverThatFellOffComesBack) {
  WantEachKind();
  spec_.mutable_steps()->MergeFrom(covers_.steps());
  Start();
  for (const char* name : {"config", "secret"}) {
    Write("new", "host\n");
    std::filesystem::rename(dir_ + "/new", JoinPath(dir_, name));
  }
  EXPECT_EQ(Ask("cat config secret"), "host\nhost\n");
  ASSERT_EQ(Place(), absl::OkStatus());
  ExpectEachKind();
}

TEST_F(LiveMountsTest, WhatCannotBeCoveredIsSkippedOnlyIfAsked) {
  Start();
  Ask("ln -s private way");
  Want("absent", Cover::HIDE);
  Want("secret/below", Cover::HIDE);
  Want("way/key", Cover::HIDE);
  Want("way", Cover::READ_ONLY);
  Want("way", Cover::DIRECTORY, "/tmp/hooks");
  Want("hooks", Cover::LINK, "/tmp/config");
  const std::string before = Mounts();
  ASSERT_EQ(Place(), absl::OkStatus());
  for (Step step : covers_.steps()) {
    step.mutable_cover()->set_if_needed(false);
    SandboxSpec one;
    *one.add_steps() = step;
    EXPECT_THAT(Describe(sandbox_->mounts().Cover(one)),
                testing::StartsWith("SANDBOX_FAILED: cannot set up " + step.target()));
  }
  EXPECT_EQ(Mounts(), before);
}

TEST_F(LiveMountsTest, AnEmptyFileOfTheHostsIsNotTakenForHidden) {
  Write("empty", "", 0444);
  Start();
  Want("empty", Cover::READ_ONLY);
  Want("empty", Cover::HIDE);
  ASSERT_EQ(Place(), absl::OkStatus());
  ASSERT_EQ(chmod((dir_ + "/empty").c_str(), 0644), 0);
  Write("empty", "host\n");
  EXPECT_EQ(Ask("cat empty"), "");
}

TEST_F(LiveMountsTest, ThreadsAtOnceMountOnce) {
  Start();
  Want("secret", Cover::HIDE);
  {
    std::vector<std::jthread> threads(8);
    for (auto& thread : threads) thread = std::jthread([this] { EXPECT_TRUE(Place().ok()); });
  }
  EXPECT_EQ(Ask("grep -c /work/secret /proc/self/mountinfo"), "1\n");
}

TEST_F(LiveMountsTest, AWorkersOwnMountsAndModesAreNotInTheWay) {
  if (getuid() == 0) GTEST_SKIP() << "root may not have @nested";
  spec_.set_filter(WorkerFilter({"@nested"}, {}).value());
  Start();
  EXPECT_EQ(Ask("mkfifo /tmp/made; unshare -Urm sh -c 'mount -t tmpfs none private; "
                "echo $? >/tmp/made; exec sleep 99' & cat /tmp/made; chmod 0 private"),
            "0\n");
  Want("private/key", Cover::HIDE);
  ASSERT_EQ(Place(), absl::OkStatus());
  EXPECT_EQ(Ask("chmod 755 private; wc -c <private/key"), "0\n");
}

TEST_F(LiveMountsTest, ALauncherThatIsRootMountsForAnotherUser) {
  if (getuid() != 0) GTEST_SKIP() << "needs root";
  constexpr uid_t kOther = 61001;
  spec_.mutable_identity()->set_uid(kOther);
  spec_.mutable_identity()->set_gid(kOther);
  spec_.mutable_identity()->set_change_user(true);
  ASSERT_EQ(chown(dir_.c_str(), kOther, kOther), 0);
  Start();
  WantEachKind();
  ASSERT_EQ(Place(), absl::OkStatus());
  ExpectEachKind();
}

}  // namespace
}  // namespace spawnd::sandbox
