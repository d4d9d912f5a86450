# A request in, a SpawnPlan out.
spawnd_library(plan FOLDERS backends ceiling clients guard narrow paths sensitive shell state
               USES spawnd_digest spawnd_policy)
