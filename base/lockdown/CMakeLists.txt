# Ways for a process to give up power for good: capabilities, Landlock and seccomp.
spawnd_library(lockdown USES spawnd_base deps::seccomp)
