#pragma once

#include "base/lockdown/call_groups.h"

// The lists behind WorkerFilter(), as names with spaces between. A call in none gets ENOSYS.
namespace spawnd::sandbox {

inline constexpr char kOrdinaryCalls[] =
    // Descriptors.
    "close close_range copy_file_range dup dup2 dup3 fadvise64 fallocate fcntl fdatasync flock "
    "fsync ftruncate lseek pipe pipe2 pread64 preadv preadv2 pwrite64 pwritev pwritev2 read "
    "readahead readv sendfile splice sync sync_file_range syncfs tee vmsplice write writev "
    "cachestat io_cancel io_destroy io_getevents io_pgetevents io_setup io_submit "
    // Files.
    "access chdir chmod chown creat faccessat faccessat2 fchdir fchmod fchmodat fchmodat2 fchown "
    "fchownat fstat fstatfs futimesat getcwd getdents getdents64 lchown link linkat lstat mkdir "
    "mkdirat mknod mknodat name_to_handle_at newfstatat open openat openat2 readlink readlinkat "
    "rename renameat renameat2 rmdir stat statfs statx symlink symlinkat truncate umask unlink "
    "unlinkat utime utimensat utimes listmount statmount file_getattr file_setattr "
    "fgetxattr flistxattr fremovexattr fsetxattr getxattr getxattrat lgetxattr listxattr "
    "listxattrat llistxattr lremovexattr lsetxattr removexattr removexattrat setxattr setxattrat "
    // Waiting.
    "epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2 "
    "futex futex_requeue futex_wait futex_waitv futex_wake inotify_add_watch inotify_init "
    "inotify_init1 inotify_rm_watch poll ppoll pselect6 select "
    // Memory.
    "brk get_mempolicy madvise map_shadow_stack mbind membarrier memfd_create mincore mlock mlock2 "
    "mlockall mmap mprotect mremap mseal msync munlock munlockall munmap pkey_alloc pkey_free "
    "pkey_mprotect remap_file_pages set_mempolicy set_mempolicy_home_node "
    // Processes and threads.
    "arch_prctl execve execveat exit exit_group fork get_robust_list getpgid getpgrp getpid "
    "getppid getrlimit getrusage getsid gettid pidfd_open prctl prlimit64 process_mrelease "
    "restart_syscall rseq set_robust_list set_tid_address setpgid setrlimit setsid vfork wait4 "
    "waitid "
    // Scheduling.
    "getcpu getpriority ioprio_get ioprio_set sched_get_priority_max sched_get_priority_min "
    "sched_getaffinity sched_getattr sched_getparam sched_getscheduler sched_rr_get_interval "
    "sched_setaffinity sched_setattr sched_setparam sched_setscheduler sched_yield setpriority "
    // Identity, which cannot change without capabilities.
    "capget capset getegid geteuid getgid getgroups getresgid getresuid getuid setfsgid setfsuid "
    "setgid setgroups setregid setresgid setresuid setreuid setuid "
    // Signals.
    "kill pause pidfd_send_signal rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo "
    "rt_sigreturn rt_sigsuspend rt_sigtimedwait rt_tgsigqueueinfo sigaltstack signalfd signalfd4 "
    "tgkill tkill "
    // Time. Without capabilities the two that adjust a clock can only read it.
    "adjtimex alarm clock_adjtime clock_getres clock_gettime clock_nanosleep getitimer "
    "gettimeofday nanosleep setitimer time timer_create timer_delete timer_getoverrun "
    "timer_gettime timer_settime timerfd_create timerfd_gettime timerfd_settime times "
    // Sockets.
    "accept accept4 bind connect getpeername getsockname getsockopt listen recvfrom recvmmsg "
    "recvmsg sendmmsg sendmsg sendto setsockopt shutdown "
    // IPC, in the sandbox's own namespace.
    "mq_getsetattr mq_notify mq_open mq_timedreceive mq_timedsend mq_unlink msgctl msgget msgrcv "
    "msgsnd semctl semget semop semtimedop shmat shmctl shmdt shmget "
    // The machine, and confining oneself further.
    "getrandom sysinfo uname landlock_add_rule landlock_create_ruleset landlock_restrict_self "
    "lsm_get_self_attr lsm_list_modules seccomp";

// Never allowed: all sandboxes share one session keyring.
inline constexpr char kKeyringCalls[] = "add_key keyctl request_key";

// EPERM, which is what an ordinary user gets from most of them.
inline constexpr char kPrivilegedCalls[] =
    "acct bpf clock_settime delete_module fanotify_init fanotify_mark finit_module init_module "
    "ioperm iopl kexec_file_load kexec_load migrate_pages move_pages open_by_handle_at "
    "perf_event_open process_madvise quotactl quotactl_fd reboot settimeofday swapoff swapon "
    "syslog userfaultfd vhangup";

// Decided by their arguments. Those of clone3 lie in memory, which a filter cannot read, so it gets
// ENOSYS and the C library falls back to clone.
inline constexpr char kCheckedCalls[] = "clone clone3 ioctl personality socket socketpair unshare";

}  // namespace spawnd::sandbox
