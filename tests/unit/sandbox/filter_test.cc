#include <fcntl.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <linux/filter.h>
#include <linux/landlock.h>
#include <linux/netlink.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/personality.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>

#include <array>
#include <functional>

#include "absl/strings/str_split.h"
#include "base/lockdown/lockdown.h"
#include "base/lockdown/seccomp.h"
#include "base/text.h"
#include "sandbox/host/system_calls.h"
#include "sandbox/host/worker_filter.h"
#include "spawnd/unique_fd.h"

namespace spawnd::sandbox {
namespace {

using testing::HasSubstr;

constexpr long kHighBits = 1L << 32;
constexpr int kSetUpFailed = 255;
constexpr long kFchmodat2 = 452;

// The errno that `probe` gets, or 0, in a child that has dropped its capabilities and run
// `confine`. Death by a signal is -1.
int ErrnoOf(const std::function<absl::Status()>& confine, const std::function<long()>& probe) {
  const pid_t child = fork();
  if (child == 0) {
    if (!DropCapabilities().ok() || !confine().ok()) _exit(kSetUpFailed);
    _exit(probe() < 0 ? errno : 0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

// An empty `filter` is the control.
int ErrnoUnder(const std::string& filter, const std::function<long()>& probe) {
  return ErrnoOf([&] { return filter.empty() ? absl::OkStatus() : InstallFilter(filter); }, probe);
}

// A call's number and its first arguments.
using Call = std::array<long, 4>;

int Try(const std::string& filter, const Call& call) {
  return ErrnoUnder(filter, [&] { return syscall(call[0], call[1], call[2], call[3], 0L, 0L); });
}

// The arguments are such that a call which gets through does nothing.
TEST(WorkerFilter, RefusesWithTheRightErrors) {
  const std::string filter = WorkerFilter({}, {}).value();
  const std::pair<Call, int> table[] = {
      {{SYS_ioctl, -1, TIOCSTI}, EPERM},
      {{SYS_ioctl, -1, TIOCSTI | kHighBits}, EPERM},
      {{SYS_ioctl, -1, TIOCLINUX}, EPERM},
      {{SYS_ioctl, -1, TIOCLINUX | -kHighBits}, EPERM},
      {{SYS_clone, CLONE_NEWUSER | CLONE_THREAD}, EPERM},
      {{SYS_clone, CLONE_NEWNET | CLONE_THREAD}, EPERM},
      {{SYS_unshare, CLONE_NEWUSER | kHighBits}, EPERM},
      {{SYS_setns, -1}, EPERM},
      {{SYS_mount}, EPERM},
      {{SYS_ptrace, -1}, EPERM},
      {{SYS_keyctl, -1}, EPERM},
      {{SYS_personality, ADDR_NO_RANDOMIZE}, EPERM},
      {{SYS_clone3}, ENOSYS},
      {{SYS_io_uring_setup}, ENOSYS},
      {{1000}, ENOSYS},
      {{SYS_socket, AF_PACKET, -1}, EAFNOSUPPORT},
      {{SYS_socket, AF_PACKET | kHighBits, -1}, EAFNOSUPPORT},
      {{SYS_socket, AF_NETLINK, -1, NETLINK_AUDIT}, EAFNOSUPPORT},
      {{SYS_socketpair, AF_TIPC, -1}, EAFNOSUPPORT},
  };
  for (const auto& [call, error] : table) {
    EXPECT_EQ(Try(filter, call), error) << testing::PrintToString(call);
  }
  for (long family = 0; family < 64; ++family) {
    const bool open =
        family == AF_UNIX || family == AF_INET || family == AF_INET6 || family == AF_NETLINK;
    EXPECT_EQ(Try(filter, {SYS_socket, family, -1}), open ? EINVAL : EAFNOSUPPORT) << family;
  }
}

TEST(WorkerFilter, LetsOrdinaryCallsThrough) {
  const std::string filter = WorkerFilter({}, {}).value();
  std::vector<Call> calls = {
      {SYS_clone, CLONE_THREAD},     {SYS_unshare, CLONE_FS}, {SYS_personality, -1},
      {SYS_personality, UINT32_MAX}, {SYS_personality},       {SYS_socketpair, AF_UNIX, -1},
      {SYS_ioctl, -1, TCGETS},       {kFchmodat2, -1},        {SYS_seccomp, -1},
  };
  // Every request that is one bit away from a forbidden one.
  for (int bit = 0; bit < 32; ++bit) {
    calls.push_back({SYS_ioctl, -1, TIOCSTI ^ (1L << bit)});
    calls.push_back({SYS_ioctl, -1, TIOCLINUX ^ (1L << bit)});
  }
  for (const Call& call : calls) {
    EXPECT_EQ(Try(filter, call), Try("", call)) << testing::PrintToString(call);
  }
}

// What each number gets. An earlier filter answers EDOM for all that `filter` allows, so none runs.
std::map<int, int> Answers(const std::string& filter, int count) {
  const sock_filter stop[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                              BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_prctl, 2, 0),
                              BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 1, 0),
                              BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EDOM),
                              BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  const auto confine = [&] {
    const absl::Status first = InstallFilter({reinterpret_cast<const char*>(stop), sizeof(stop)});
    return first.ok() ? InstallFilter(filter) : first;
  };
  std::map<int, int> answers;
  for (int number = 0; number < count; ++number) {
    // x86-64's two calls for uprobes pass every filter.
    if (number == SYS_prctl || number == SYS_exit_group || number == 335 || number == 336) continue;
    answers[number] = ErrnoOf(confine, [number] { return syscall(number, 0L, 0L, 0L); });
  }
  return answers;
}

TEST(WorkerFilter, EveryNumberGetsWhatItsListSays) {
  // Every second call, which makes the longest jumps.
  std::vector<std::string> scattered;
  for (const absl::string_view call : absl::StrSplit(kOrdinaryCalls, ' ')) {
    const int number = SystemCallNumber(std::string(call));
    if (number % 2 == 0 && number != SYS_exit_group) scattered.emplace_back(call);
  }
  for (const std::vector<std::string>& denied : {{}, scattered}) {
    std::map<int, int> expected = {{SYS_clone, EDOM},          {SYS_ioctl, EDOM},
                                   {SYS_personality, EDOM},    {SYS_unshare, EDOM},
                                   {SYS_socket, EAFNOSUPPORT}, {SYS_socketpair, EAFNOSUPPORT}};
    for (const char* list :
         {kOrdinaryCalls, kDebugCalls, kNestedCalls, kKeyringCalls, kPrivilegedCalls}) {
      for (const absl::string_view call : absl::StrSplit(list, ' ')) {
        expected[SystemCallNumber(std::string(call))] = list == kOrdinaryCalls ? EDOM : EPERM;
      }
    }
    for (const std::string& call : denied) expected[SystemCallNumber(call)] = EPERM;
    for (const auto& [number, answer] : Answers(WorkerFilter({}, denied).value(), 512)) {
      EXPECT_EQ(answer, expected.contains(number) ? expected[number] : ENOSYS) << number;
    }
  }
}

#ifdef __x86_64__
TEST(WorkerFilter, ForeignAbisGetAnErrorAndLive) {
  const std::string filter = WorkerFilter({}, {}).value();
  EXPECT_EQ(Try(filter, {__X32_SYSCALL_BIT | SYS_getpid}), ENOSYS);
  const auto i386_getpid = [] {
    int result = 20;
    asm volatile("int $0x80" : "+a"(result) : : "r8", "r9", "r10", "r11", "memory");
    errno = -result;
    return long{result};
  };
  if (ErrnoUnder("", i386_getpid) != 0) GTEST_SKIP() << "this kernel has no i386 ABI";
  EXPECT_EQ(ErrnoUnder(filter, i386_getpid), ENOSYS);
}
#endif

TEST(WorkerFilter, GroupsOpenTheirCallsAndDenyWins) {
  const Call trace = {SYS_ptrace, -1};
  const Call fixed_addresses = {SYS_personality, ADDR_NO_RANDOMIZE};
  const Call nest = {SYS_unshare, CLONE_NEWUSER};
  const std::string both = WorkerFilter({"@debug", "@nested"}, {}).value();
  for (const Call& call : {trace, fixed_addresses, nest}) EXPECT_EQ(Try(both, call), Try("", call));
  EXPECT_EQ(Try(both, {SYS_ioctl, -1, TIOCSTI}), EPERM);

  const std::string less = WorkerFilter({"@debug", "@nested", "uname"},
                                        {"ptrace", "@nested", "uname", "socket", "fchmodat2"})
                               .value();
  for (const Call& call : {trace, nest, {SYS_uname}, {SYS_socket, AF_UNIX}, {kFchmodat2, -1}}) {
    EXPECT_EQ(Try(less, call), EPERM) << call[0];
  }
  EXPECT_EQ(Try(less, fixed_addresses), 0);
  EXPECT_EQ(Try(less, {SYS_clone, CLONE_THREAD}), EINVAL);
}

TEST(WorkerFilter, RejectsNamesThatAreUnknownOrUnsafe) {
  for (const char* name : {"opne", "@all", "keyctl", "add_key", "ioctl", "socket", "clone3"}) {
    EXPECT_THAT(WorkerFilter({name}, {}).status().ToString(), HasSubstr(name));
  }
  EXPECT_THAT(WorkerFilter({}, {"opne"}).status().ToString(), HasSubstr("unknown system call"));
}

TEST(Lockdown, TightFilterAllowsOnlyItsList) {
  const std::string filter = CompileFilter({"exit_group", "getpid"}).value();
  EXPECT_EQ(Try(filter, {SYS_getpid}), 0);
  EXPECT_EQ(Try(filter, {SYS_getppid}), ENOSYS);
}

TEST(Lockdown, CapabilitiesCanBeDroppedWhenThereAreNone) {
  EXPECT_EQ(ErrnoOf(DropCapabilities, [] { return chroot("/"); }), EPERM);
}

long LandlockAbi() {
  return syscall(SYS_landlock_create_ruleset, nullptr, 0L, LANDLOCK_CREATE_RULESET_VERSION);
}

TEST(Lockdown, FilesAreOutOfReach) {
  if (LandlockAbi() < 1) GTEST_SKIP() << "this kernel has no Landlock";
  const auto probe = [] { return open("/dev/null", O_RDONLY | O_CLOEXEC); };
  EXPECT_EQ(ErrnoUnder("", probe), 0);
  EXPECT_EQ(ErrnoOf(ForbidFileAccess, probe), EACCES);
}

TEST(Lockdown, AbstractSocketsAreOutOfReach) {
  if (LandlockAbi() < 6) GTEST_SKIP() << "this kernel cannot scope abstract sockets";
  sockaddr_un address = {.sun_family = AF_UNIX};
  RandomHex(16).copy(address.sun_path + 1, 32);
  const auto* generic = reinterpret_cast<const sockaddr*>(&address);
  const UniqueFd listener(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  ASSERT_EQ(bind(listener.get(), generic, sizeof(address)), 0);
  ASSERT_EQ(listen(listener.get(), 8), 0);
  const auto probe = [&] {
    return connect(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), generic, sizeof(address));
  };
  EXPECT_EQ(ErrnoUnder("", probe), 0);
  EXPECT_EQ(ErrnoOf(ScopeAbstractSockets, probe), EPERM);
}

}  // namespace
}  // namespace spawnd::sandbox
