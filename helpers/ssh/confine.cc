#include "helpers/ssh/confine.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include <csignal>

#include "base/confine/helper.h"

namespace spawnd::remote {

// Two omissions matter most. Writing to MUX could have ssh forward any local socket to the remote.
// Reading a terminal's slave would show the variables that the broker sends.
absl::Status Confine(const Setup& setup) {
  using sandbox::ArgumentIs;
  std::vector<sandbox::Rule> rules =
      sandbox::Allow({"brk", "clock_gettime", "close", "exit_group", "futex", "madvise", "mremap",
                      "munmap", "poll", "ppoll", "restart_syscall", "rt_sigreturn"});
  const auto allow = [&rules](const char* call, std::vector<scmp_arg_cmp> conditions) {
    rules.push_back({.call = call, .conditions = std::move(conditions)});
  };
  allow("mmap", {{2, SCMP_CMP_MASKED_EQ, PROT_EXEC, 0}});
  for (const int fd : {MUX, REPLIES, OUTPUT, ERROR}) allow("read", {ArgumentIs(0, fd)});
  allow("write", {ArgumentIs(0, INPUT)});
  allow("sendto", {ArgumentIs(0, ORDERS)});
  allow("sendmsg", {ArgumentIs(0, BROKER)});
  allow("recvmsg", {ArgumentIs(0, BROKER)});
  allow("ioctl", {ArgumentIs(1, FIONREAD)});
  allow("fcntl", {ArgumentIs(0, REPLIES), ArgumentIs(1, F_SETLK)});
  if (setup.terminal()) {
    allow("kill", {ArgumentIs(0, -setup.ssh_group()), ArgumentIs(1, SIGWINCH)});
  }
  return sandbox::ConfineHelper(rules);
}

}  // namespace spawnd::remote
