# What the broker and spawnd-rpc say to each other.
spawnd_messages(rpc_proto)
target_link_libraries(spawnd_rpc_proto PUBLIC spawnd_proto)
