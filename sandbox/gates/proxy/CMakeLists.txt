add_library(spawnd_proxy_proto STATIC)
spawnd_add_proto(spawnd_proxy_proto ${PROJECT_SOURCE_DIR} sandbox/gates/proxy/proxy.proto)
target_link_libraries(spawnd_proxy_proto PUBLIC deps::protobuf)
