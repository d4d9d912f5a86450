// usage: forbid CALL PROGRAM [ARGUMENT...]
// Runs the program on a host that seems to withhold a privilege: the system call CALL gets EPERM.
// For clone, that is only when it would make a user namespace.
#define _GNU_SOURCE
#include <errno.h>
#include <sched.h>
#include <seccomp.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char** argv) {
  if (argc < 3) return 99;
  const struct scmp_arg_cmp new_user = {0, SCMP_CMP_MASKED_EQ, CLONE_NEWUSER, CLONE_NEWUSER};
  const unsigned conditions = strcmp(argv[1], "clone") == 0 ? 1 : 0;
  scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
  if (seccomp_rule_add_array(filter, SCMP_ACT_ERRNO(EPERM), seccomp_syscall_resolve_name(argv[1]),
                             conditions, &new_user) == 0 &&
      seccomp_load(filter) == 0) {
    execvp(argv[2], argv + 2);
  }
  return 99;
}
