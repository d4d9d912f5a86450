// spawnd-rpc: speaks gRPC to one caller. It parses what that caller sends, so it gives up
// everything first: it can use the descriptors that the broker hands it, and nothing else.

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/resource.h>

#include <csignal>

#include "base/confine/helper.h"
#include "base/files.h"
#include "base/ssh/wire.h"
#include "helpers/rpc/server.h"

namespace spawnd::rpc {
namespace {

constexpr int kBrokerFd = 3;
// What tcgetattr uses from glibc 2.42 on. Its header conflicts with <termios.h>.
constexpr int kTcgets2 = static_cast<int>(_IOR('T', 0x2A, char[44]));

std::vector<sandbox::Rule> AllowedCalls() {
  using sandbox::ArgumentIs;
  std::vector<sandbox::Rule> rules =
      sandbox::Allow({"brk",        "clock_gettime", "close",           "epoll_ctl", "epoll_pwait",
                      "epoll_wait", "exit_group",    "futex",           "getrandom", "madvise",
                      "mmap",       "mremap",        "munmap",          "poll",      "ppoll",
                      "read",       "recvfrom",      "restart_syscall", "shutdown",  "write"});
  const auto allow = [&rules](const char* call, scmp_arg_cmp condition) {
    rules.push_back({call, SCMP_ACT_ALLOW, {condition}});
  };
  // Only the broker can give it a descriptor. It can pass none on, and send to no address.
  allow("recvmsg", ArgumentIs(0, kBrokerFd));

  allow("sendto", SCMP_A4(SCMP_CMP_EQ, 0));
  // For an Exec's pipes and terminal.
  for (const int command : {F_GETFL, F_SETFL}) allow("fcntl", ArgumentIs(1, command));
  for (const int request : {FIONREAD, TCGETS, kTcgets2, TIOCGWINSZ, TIOCSWINSZ})
    allow("ioctl", ArgumentIs(1, request));
  return rules;
}

absl::Status Confine(const Loop& loop) {
  if (!loop.usable()) return ErrnoError("cannot watch descriptors");
  signal(SIGPIPE, SIG_IGN);
  // It holds each of its caller's connections.
  if (rlimit files; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  return sandbox::ConfineHelper(AllowedCalls());
}

int Main() {
  Loop loop;
  const absl::Status confined = Confine(loop);
  ToBroker first;
  first.set_started(std::string(confined.message()));
  if (!WriteAll(kBrokerFd, WireString(first.SerializeAsString())).ok() || !confined.ok()) return 1;
  Server(loop, kBrokerFd).Run();
  return 0;
}

}  // namespace
}  // namespace spawnd::rpc

int main() { return spawnd::rpc::Main(); }
