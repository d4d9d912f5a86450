// Makes some harmless system calls and prints "NAME RESULT" for each: "ok", or the error's name.
#define _GNU_SOURCE
#include <errno.h>
#include <linux/keyctl.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static void Report(const char* name, long result) {
  printf("%s %s\n", name, result < 0 ? strerrorname_np(errno) : "ok");
}

int main(void) {
  Report("getpriority", syscall(SYS_getpriority, 0, 0));
  Report("clone3", syscall(SYS_clone3, NULL, 0));
  Report("io_uring_setup", syscall(SYS_io_uring_setup, 0, NULL));
  Report("keyctl", syscall(SYS_keyctl, KEYCTL_GET_KEYRING_ID, KEY_SPEC_SESSION_KEYRING, 0));
  Report("bpf", syscall(SYS_bpf, -1, NULL, 0));
  Report("perf_event_open", syscall(SYS_perf_event_open, NULL, 0, -1, -1, 0));
  Report("mount", syscall(SYS_mount, NULL, NULL, NULL, 0, NULL));
  Report("tiocsti", ioctl(-1, TIOCSTI, NULL));
  Report("inet", socket(AF_INET, SOCK_STREAM, 0));
  Report("packet", socket(AF_PACKET, SOCK_DGRAM, 0));
  Report("unshare", unshare(CLONE_NEWUSER));
  Report("ptrace", ptrace(PTRACE_PEEKDATA, -1, NULL, NULL));
  return 0;
}
