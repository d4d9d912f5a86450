# Accepts connections: who each peer is, its session, and its quotas.
spawnd_library(accept USES spawnd_spawn spawnd_rpc_proto)
