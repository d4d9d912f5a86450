# Ways for a process to give up power for good: capabilities, Landlock and seccomp.
spawnd_library(lockdown USES spawnd_base deps::seccomp)
# Only helpers call this, so it stays out of the broker and the launcher.
set_source_files_properties(helper.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
