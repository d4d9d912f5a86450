#pragma once

#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

namespace spawnd::sandbox {

// A system call that does nothing when its arguments are -1: the kernel finds a bad address,
// descriptor or flag, before it asks for any privilege. So EPERM and ENOSYS are a filter's.
struct ProbeCall {
  const char* name;
  long number;
  mode_t mode = 0;  // If not 0, its second argument.

  bool IsRefused() const {
    const long second = mode != 0 ? long{mode} : -1L;
    return syscall(number, -1L, second, -1L, -1L, -1L, -1L) < 0 &&
           (errno == EPERM || errno == ENOSYS);
  }
};

// clang-format off
#define CALL(name) {#name, SYS_##name}
inline constexpr ProbeCall kProbeCalls[] = {
    CALL(mount), CALL(umount2), CALL(chroot), CALL(setns), CALL(unshare),
    CALL(ptrace), CALL(process_vm_readv), CALL(process_vm_writev), CALL(pidfd_getfd),
    CALL(keyctl), CALL(add_key), CALL(request_key),
    CALL(bpf), CALL(perf_event_open), CALL(userfaultfd), CALL(process_madvise), CALL(move_pages),
    CALL(io_uring_setup), CALL(io_uring_enter), CALL(io_uring_register), CALL(io_setup),
    CALL(mkdirat), CALL(unlinkat), CALL(linkat), CALL(symlinkat), CALL(renameat2), CALL(fchown),
    CALL(fchownat), CALL(truncate), CALL(ftruncate), CALL(fallocate), CALL(flock), CALL(chdir),
    CALL(setxattr), CALL(getxattr), CALL(name_to_handle_at), CALL(inotify_init1),
    CALL(splice), CALL(vmsplice), CALL(sendfile), CALL(memfd_create), CALL(execveat),
    CALL(bind), CALL(listen), CALL(connect), CALL(accept), CALL(accept4), CALL(sendmsg),
    CALL(mq_open), CALL(shmat), CALL(pidfd_open), CALL(seccomp), CALL(getrandom), CALL(sysinfo),
    CALL(uname),
    {"fchmod", SYS_fchmod, S_ISUID}, {"fchmod", SYS_fchmod, S_ISGID},
};
#undef CALL
// clang-format on

}  // namespace spawnd::sandbox
