# spawnd-rpc, which speaks gRPC to one caller, passes its requests to the broker, and holds its
# detached spawns.
add_subdirectory(messages)
add_subdirectory(standard)
spawnd_library(rpc FOLDERS detached watch
  USES spawnd_base spawnd_rpc_proto spawnd_standard_proto deps::nghttp2)

add_executable(spawnd-rpc main.cc)
target_link_libraries(spawnd-rpc PRIVATE spawnd_rpc spawnd_confine)
# A caller may be waiting for it to start.
spawnd_link_statically(spawnd-rpc)
