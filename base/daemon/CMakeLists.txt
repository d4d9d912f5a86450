# What a long-running program needs: threads, locks, waiting and diagnostics.
spawnd_library(daemon USES spawnd_base deps::protobuf)
