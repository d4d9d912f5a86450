# A request in, a SpawnPlan out.
spawnd_library(plan FOLDERS backends guard paths state USES spawnd_policy)
