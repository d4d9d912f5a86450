# The worker-to-be, and the init that forks one for each command.
spawnd_library(worker USES spawnd_lockdown spawnd_init_messages)
