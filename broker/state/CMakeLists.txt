# What brokers on one state directory share: kept homes, and who has written each project.
spawnd_library(state USES spawnd_secrets )
