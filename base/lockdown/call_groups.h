#pragma once

// The system calls that "@debug" and "@nested" stand for in a policy.
namespace spawnd::sandbox {

inline constexpr char kDebugCalls[] = "kcmp pidfd_getfd process_vm_readv process_vm_writev ptrace";

inline constexpr char kNestedCalls[] =
    "chroot fsconfig fsmount fsopen fspick mount mount_setattr move_mount open_tree open_tree_attr "
    "pivot_root setdomainname sethostname setns umount2";

}  // namespace spawnd::sandbox
