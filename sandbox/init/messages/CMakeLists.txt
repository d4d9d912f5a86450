# What the broker says to the launcher, init and the worker-to-be.
spawnd_messages(init_proto)
spawnd_library(init_messages USES spawnd_base spawnd_init_proto)
