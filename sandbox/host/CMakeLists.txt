# The broker's handles on the launcher, sandboxes and cgroups, and the filter's compiler.
spawnd_library(sandbox USES spawnd_daemon spawnd_lockdown spawnd_init_messages)
