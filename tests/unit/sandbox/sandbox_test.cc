#include <poll.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "base/status.h"
#include "tests/unit/sandbox/fixture.h"

namespace spawnd::sandbox {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

auto Failed(const std::string& text) {
  return AllOf(StartsWith("SANDBOX_FAILED"), HasSubstr(text));
}

pid_t ParentOf(pid_t pid) {
  const std::string status = ReadFile(absl::StrCat("/proc/", pid, "/status"), 1 << 16).value();
  return std::stoi(status.substr(status.find("PPid:") + 5));
}

bool HasEnded(const Worker& worker, int wait_ms = 0) {
  pollfd event = {worker.pidfd.get(), POLLIN};
  return poll(&event, 1, wait_ms) == 1;
}

TEST_F(SandboxTest, WorkerStartsClean) {
  EXPECT_THAT(Output(Command({"cat", "/proc/self/status"})),
              AllOf(HasSubstr("CapPrm:\t0000000000000000"), HasSubstr("CapBnd:\t0000000000000000"),
                    HasSubstr("SigIgn:\t0000000000000000"), HasSubstr("SigBlk:\t0000000000000000"),
                    HasSubstr("NoNewPrivs:\t1"), HasSubstr("Seccomp:\t2")));
  EXPECT_EQ(Output(Command({"env"})), "PATH=/work:/usr/bin:/bin\n");
  EXPECT_EQ(Shell("ls /proc/$$/fd; ulimit -n; ulimit -Hn; ulimit -c"), "0\n1\n2\n256\n512\n0\n");
  EXPECT_EQ(Shell("id -u"), absl::StrCat(getuid(), "\n"));
}

TEST_F(SandboxTest, InitIsConfinedAndOutOfReach) {
  EXPECT_THAT(Shell("cat /proc/1/status"),
              AllOf(HasSubstr("CapPrm:\t0000000000000000"), HasSubstr("Seccomp:\t2")));
  EXPECT_EQ(Shell("for p in $$ 1; do (: </proc/$p/mem) 2>/dev/null && echo $((p == $$)); done"),
            "1\n");
}

TEST_F(SandboxTest, ItsOwnCgroupIsReadOnly) {
  Add("/sys/fs/cgroup").mutable_cgroup();
  EXPECT_EQ(
      Shell("cd /sys/fs/cgroup; grep -cx $$ cgroup.procs; grep -o 'cgroup2 r.,' /proc/mounts"),
      "1\ncgroup2 ro,\n");
}

TEST_F(SandboxTest, InitKeepsOnlyItsControlSocketAndASignalfd) {
  if (getuid() != 0) GTEST_SKIP() << "only root can look at init's descriptors";
  Bind(dir_, "/etc").set_public_only(true);
  spec_.add_listen("/run/spawnd/test.sock");
  const auto sandbox = launcher_->Launch(spec_).value();
  const Worker worker = sandbox->Run(Command({"sleep", "600"}), Environment()).value();
  const std::string fds = absl::StrCat("/proc/", ParentOf(worker.pid), "/fd");
  // init closes what it has handed over just after its report.
  const auto count = [&] { return std::distance(fs::directory_iterator(fds), {}); };
  for (int tries = 0; count() > 2 && tries < 3000; ++tries) usleep(10'000);
  std::vector<std::string> kinds;
  for (const auto& entry : fs::directory_iterator(fds)) kinds.push_back(fs::read_symlink(entry));
  EXPECT_THAT(kinds, testing::UnorderedElementsAre(StartsWith("socket:"), HasSubstr("signalfd")));
}

TEST_F(SandboxTest, OnlyScratchSpaceIsWritable) {
  EXPECT_EQ(Shell("for d in '' /usr /dev /run/spawnd /tmp /dev/shm; do "
                  "touch $d/x 2>/dev/null && echo $d; done; echo >/dev/null && echo null"),
            "/tmp\n/dev/shm\nnull\n");
  EXPECT_EQ(Shell("grep -E ' /(dev/null|proc/sys) ' /proc/self/mounts | cut -d' ' -f4 | cut -c-3"),
            "ro,\nro,\n");
}

TEST_F(SandboxTest, UmaskReachesTheWorkerButNotTheSetUp) {
  const mode_t old = umask(077);
  StartLauncher();
  umask(old);
  Add("/a/b").mutable_file()->set_mode(0644);
  EXPECT_EQ(Shell("umask; stat -c %a /a /a/b /dev/shm"), "0077\n755\n644\n1777\n");
}

TEST_F(SandboxTest, ReplacedSourceIsRefused) {
  Write("a/file", "one");
  Bind(dir_ + "/a", "/work");
  EXPECT_EQ(Shell("cat /work/file"), "one");
  fs::rename(dir_ + "/a", dir_ + "/b");
  Write("a/file", "two");
  EXPECT_THAT(Shell("cat /work/file"), Failed("replaced after the spawn was planned"));
}

TEST_F(SandboxTest, LinkInASourceIsRefused) {
  Write("real/sub/file", "");
  fs::create_symlink("real", dir_ + "/link");
  Bind(dir_ + "/link/sub", "/work");
  EXPECT_THAT(Shell("true"), Failed("symbolic link"));
}

TEST_F(SandboxTest, LinkInATargetIsRefused) {
  Write("home/real/keep", "");
  fs::create_symlink("real", dir_ + "/home/link");
  Step::Bind& home = Bind(dir_ + "/home", "/work");
  home.set_writable(true);
  home.set_managed(true);
  Add("/work/link/file").mutable_file();
  EXPECT_THAT(Shell("true"), Failed("symbolic link"));
  EXPECT_FALSE(fs::exists(dir_ + "/home/real/file"));
}

TEST_F(SandboxTest, TargetsAreCreatedOnlyInAManagedBind) {
  Step::Bind& bind = Bind(dir_, "/work");
  bind.set_writable(true);
  Add("/work/a/b").mutable_tmpfs()->set_mode(0755);
  EXPECT_THAT(Shell("true"), Failed("/work/a does not exist"));
  EXPECT_TRUE(fs::is_empty(dir_));
  bind.set_managed(true);
  EXPECT_EQ(Shell("ls /work/a"), "b\n");
}

TEST_F(SandboxTest, FileReplacesALinkInAManagedBindAndIsMountedElsewhere) {
  Write("victim", "old");
  fs::create_symlink("victim", dir_ + "/config");
  Step::Bind& bind = Bind(dir_, "/work");
  bind.set_writable(true);
  Step::File& file = *Add("/work/config").mutable_file();
  file.set_content("new");
  file.set_mode(0600);
  EXPECT_EQ(Shell("cat /work/config /work/victim; test -w /work/config || echo ' ro'"),
            "newold ro\n");
  EXPECT_TRUE(fs::is_symlink(dir_ + "/config"));
  bind.set_managed(true);
  EXPECT_EQ(Shell("cat /work/config /work/victim; echo x >/work/config"), "newold");
  EXPECT_EQ(Shell("cat /work/config; ls -A /work"), "newconfig\nvictim\n");
}

TEST_F(SandboxTest, SourceAboveTheNewRootShowsTheHost) {
  Write("file", "host");
  Bind("/", "/host");
  EXPECT_EQ(Shell("cat /host" + dir_ + "/file"), "host");
}

TEST_F(SandboxTest, CoversHideProtectAndPin) {
  Write("git/hooks/hook", "hook");
  Write("git/secret", "canary");
  Write("private/key", "canary");
  fs::create_symlink("git", dir_ + "/link");
  Bind(dir_, "/work").set_writable(true);
  const std::string probe =
      "cd /work; exec 2>/dev/null; cat git/secret private/key; touch git/hooks/x && echo hooks;"
      "touch git/x && echo git; for f in git link; do mv $f y && mv y $f && echo moved; done";
  EXPECT_EQ(Shell(probe), "canarycanaryhooks\ngit\nmoved\nmoved\n");
  Add("/work/git/secret").mutable_cover()->set_kind(Step::Cover::HIDE);
  Add("/work/private").mutable_cover()->set_kind(Step::Cover::HIDE);
  Add("/work/git/hooks").mutable_cover()->set_kind(Step::Cover::READ_ONLY);
  Add("/work/link").mutable_cover();
  Step::Cover& pin = *Add("/work/git").mutable_cover();
  *pin.mutable_id() = IdOf(dir_ + "/git");
  EXPECT_EQ(Shell(probe), "git\n");
  *pin.mutable_id() = IdOf(dir_);
  EXPECT_THAT(Shell(probe), Failed("replaced"));
}

TEST_F(SandboxTest, PinMakesNothingWritable) {
  Write("sub/file", "");
  Bind(dir_, "/a/work");
  Step::Tmpfs& sealed = *Add("/a/sealed").mutable_tmpfs();
  sealed.set_mode(0755);
  sealed.set_seal(true);
  Add("/a/work/sub").mutable_cover();
  Add("/a").mutable_cover();
  EXPECT_EQ(Shell("for d in /a /a/sealed /a/work/sub /tmp; do "
                  "touch $d/x 2>/dev/null && echo $d; done"),
            "/tmp\n");
}

class UidZeroTest : public SandboxTest {
 protected:
  // What uid 0 reads after the host has replaced a private file and added a public one.
  std::string Probe(bool public_only) {
    fs::remove_all(dir_ + "/etc");
    Write("etc/passwd", "host ");
    Write("etc/sub/open", "open ");
    Write("etc/shadow", "canary ", 0640);
    Write("etc/closed/key", "canary ");
    fs::permissions(dir_ + "/etc/closed", fs::perms::owner_all);
    const SandboxSpec base = spec_;
    Bind(dir_ + "/etc", "/etc").set_public_only(public_only);
    Step::File& passwd = *Add("/etc/passwd").mutable_file();
    passwd.set_content("made ");
    passwd.set_mode(0644);
    const auto sandbox = launcher_->Launch(std::exchange(spec_, base));
    if (!sandbox.ok()) return Describe(sandbox.status());
    Write("etc/next", "canary ", 0640);
    fs::rename(dir_ + "/etc/next", dir_ + "/etc/shadow");
    Write("etc/late", "late");
    return Output(**sandbox, Command({"sh", "-c",
                                      "cd /etc; cat passwd sub/open shadow closed/key late "
                                      "2>/dev/null; touch x 2>/dev/null && echo written"}));
  }

  // Runs `body` in a child that is root in a user namespace of its own, like `unshare -r`.
  void AsNamespaceRoot(const std::function<void()>& body) {
    launcher_ = nullptr;
    const std::string uid_map = absl::StrCat("0 ", getuid(), " 1");
    const std::string gid_map = absl::StrCat("0 ", getgid(), " 1");
    const pid_t child = fork();
    if (child == 0) {
      EXPECT_EQ(unshare(CLONE_NEWUSER), 0);
      EXPECT_TRUE(WriteExisting("/proc/self/setgroups", "deny").ok());
      EXPECT_TRUE(WriteExisting("/proc/self/uid_map", uid_map).ok());
      EXPECT_TRUE(WriteExisting("/proc/self/gid_map", gid_map).ok());
      if (!HasFailure()) StartLauncher();
      if (!HasFailure()) body();
      launcher_ = nullptr;
      _exit(HasFailure() ? 1 : 0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
};

TEST_F(UidZeroTest, RealRootGetsALiveViewWithoutPrivateFiles) {
  if (getuid() != 0) GTEST_SKIP() << "idmapped mounts need real root";
  EXPECT_EQ(Probe(false), "made open canary canary late");
  const std::string seen = Probe(true);
  if (seen == "made open ") GTEST_SKIP() << "no idmapped mounts for " << dir_;
  EXPECT_EQ(seen, "made open late");
}

TEST_F(UidZeroTest, RootInAUserNamespaceGetsASnapshotWithoutPrivateFiles) {
  AsNamespaceRoot([this] {
    EXPECT_EQ(Probe(false), "made open canary canary late");
    EXPECT_EQ(Probe(true), "made open ");
  });
}

TEST_F(UidZeroTest, RootGetsProcFullyCovered) {
  AsNamespaceRoot([this] {
    EXPECT_EQ(Shell("for f in /proc/[a-z]*; do test -L $f || grep -q \" $f [a-z]* ro,\" "
                    "/proc/self/mounts || echo $f; done; head -c 8 /proc/meminfo"),
              "MemTotal");
    Add("/proc2").mutable_proc()->set_uncovered(true);
    EXPECT_THAT(Shell("true"), Failed("uid 0"));
  });
}

TEST_F(UidZeroTest, UsedUpNamespacesNameTheSysctl) {
  AsNamespaceRoot([this] {
    // This limit belongs to the child's own user namespace.
    ASSERT_TRUE(WriteExisting("/proc/sys/user/max_user_namespaces", "0").ok());
    EXPECT_THAT(Shell("true"), Failed("user.max_user_namespaces"));
  });
}

TEST_F(SandboxTest, ExecFailuresAreToldApart) {
  Write("plain", "echo plain $1", 0755);
  Write("data", "");
  Write("orphan", "#!/no/such/shell\n", 0755);
  Bind(dir_, "/work");
  EXPECT_EQ(Output(Command({"plain", "script"})), "plain script\n");
  EXPECT_EQ(Output(Command({"absent"})), "COMMAND_NOT_FOUND: no such command in the sandbox");
  EXPECT_THAT(Output(Command({"data"})), StartsWith("COMMAND_NOT_EXECUTABLE"));
  EXPECT_THAT(Output(Command({"orphan"})),
              AllOf(StartsWith("COMMAND_NOT_EXECUTABLE"), HasSubstr("interpreter")));
  EXPECT_THAT(Output(Command({"true", std::string(4 << 20, 'x')})), StartsWith("LIMIT_EXCEEDED"));
  spec_.clear_filter();
  EXPECT_THAT(Output(Command({"true"})), Failed("filter"));
}

TEST_F(SandboxTest, ExtraDescriptorsGetTheirNumbers) {
  WorkerSpec spec =
      Command({"sh", "-c", "for n in 3 4 5 6 7 9; do echo $n >&$n; done; ls /proc/$$/fd; :"});
  for (const int number : {9, 3, 7, 4, 6, 5}) spec.add_extra_fds(number);
  const auto sandbox = launcher_->Launch(spec_).value();
  const Worker worker = sandbox->Run(spec, Environment()).value();
  EXPECT_EQ(ReadAll(worker.output.get(), 99).value(), "0\n1\n2\n3\n4\n5\n6\n7\n9\n");
  for (const auto& [number, fd] : worker.extra) {
    EXPECT_EQ(ReadAll(fd.get(), 99).value(), absl::StrCat(number, "\n"));
  }
}

TEST_F(SandboxTest, TerminalControlsTheWorker) {
  WorkerSpec spec = Command({"sh", "-c", "tty; stty size </dev/tty; stty -a | grep -o '.iutf8'"});
  spec.set_input(WorkerSpec::TERMINAL);
  spec.mutable_terminal()->set_rows(40);
  spec.mutable_terminal()->set_columns(100);
  EXPECT_EQ(Output(spec), "/dev/pts/0\n40 100\n iutf8\n");
}

TEST_F(SandboxTest, TerminalNeedsNoStream) {
  WorkerSpec spec = Command({"sh", "-c", "stty size </dev/tty"});
  spec.mutable_terminal()->set_rows(3);
  spec.mutable_terminal()->set_columns(4);
  EXPECT_EQ(Output(spec), "3 4\n");
}

TEST_F(SandboxTest, ListenerIsHandedOut) {
  spec_.add_listen("/run/spawnd/test.sock");
  const auto sandbox = launcher_->Launch(spec_).value();
  const UniqueFd listener = sandbox->TakeListener("/run/spawnd/test.sock");
  EXPECT_EQ(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC), -1);
  EXPECT_EQ(errno, EAGAIN);
  EXPECT_EQ(Output(*sandbox, Command({"stat", "-c", "%F", "/run/spawnd/test.sock"})), "socket\n");
}

TEST_F(SandboxTest, ExitEndsEveryOtherProcess) {
  const auto sandbox = launcher_->Launch(spec_).value();
  const Worker worker =
      sandbox->Run(Command({"sh", "-c", "setsid sleep 600 & exit 7"}), Environment()).value();
  const WorkerExit exit = sandbox->Wait().value();
  EXPECT_EQ(exit.wait_status, W_EXITCODE(7, 0));
  EXPECT_GT(exit.peak_memory_bytes, 0);
  pollfd output = {worker.output.get(), POLLIN};
  EXPECT_EQ(poll(&output, 1, 0), 1);
}

TEST_F(SandboxTest, SignalKillAndDestructionEndTheWorker) {
  for (const int signal : {SIGTERM, SIGKILL, 0}) {
    auto sandbox = launcher_->Launch(spec_).value();
    const Worker worker = sandbox->Run(Command({"sleep", "600"}), Environment()).value();
    EXPECT_FALSE(HasEnded(worker));
    if (signal == 0) {
      sandbox = nullptr;
    } else {
      SignalRequest request;
      request.set_signal(signal);
      request.set_process_group(true);
      signal == SIGKILL ? sandbox->Kill() : sandbox->Signal(request).IgnoreError();
      EXPECT_EQ(sandbox->Wait().value().wait_status, signal);
    }
    EXPECT_TRUE(HasEnded(worker, 30'000));
  }
}

TEST_F(SandboxTest, LostInitIsAnError) {
  const auto sandbox = launcher_->Launch(spec_).value();
  const Worker worker = sandbox->Run(Command({"sleep", "600"}), Environment()).value();
  ASSERT_EQ(kill(ParentOf(worker.pid), SIGKILL), 0);
  EXPECT_THAT(Describe(sandbox->Wait().status()), Failed("init was lost"));
  EXPECT_TRUE(HasEnded(worker));
}

TEST_F(SandboxTest, SandboxesOutliveTheLauncherWhichIsStartedAgain) {
  const auto sandbox = launcher_->Launch(spec_).value();
  WorkerSpec cat = Command({"cat"});
  cat.set_input(WorkerSpec::PIPE);
  Worker worker = sandbox->Run(cat, Environment()).value();
  const pid_t launcher = ParentOf(ParentOf(worker.pid));
  ASSERT_EQ(ParentOf(launcher), getpid());
  ASSERT_EQ(kill(launcher, SIGKILL), 0);

  std::vector<std::thread> threads(8);
  for (std::thread& thread : threads) {
    thread = std::thread([this] { EXPECT_EQ(Shell("echo again"), "again\n"); });
  }
  for (std::thread& thread : threads) thread.join();
  ASSERT_TRUE(WriteAll(worker.input.get(), "alive").ok());
  worker.input.Reset();
  EXPECT_EQ(ReadAll(worker.output.get(), 99).value(), "alive");
  EXPECT_EQ(sandbox->Wait().value().wait_status, 0);
}

}  // namespace
}  // namespace spawnd::sandbox
