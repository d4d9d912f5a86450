# A request in, a SpawnPlan out.
spawnd_library(plan FOLDERS backends guard paths sensitive state USES spawnd_digest spawnd_policy)
