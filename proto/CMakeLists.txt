# The wire contract's messages. gRPC's stubs for them are part of the client library.
add_library(spawnd_proto STATIC)
spawnd_add_proto(spawnd_proto ${CMAKE_CURRENT_SOURCE_DIR} spawnd/v1/broker.proto)
spawnd_add_proto(spawnd_proto ${CMAKE_CURRENT_SOURCE_DIR} spawnd/v1/channel.proto)
target_link_libraries(spawnd_proto PUBLIC deps::protobuf)
