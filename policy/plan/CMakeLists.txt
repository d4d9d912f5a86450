# A request in, a SpawnPlan out.
spawnd_library(plan FOLDERS backends paths USES spawnd_policy)
