# A spawn's steps (Admit, Decide, Acquire, Record, Run), queries and reloading.
spawnd_library(spawn USES spawnd_cache spawnd_state spawnd_ssh_backend)
