# The wire contract: its messages, and apart from them gRPC's stubs, which only clients link.
add_library(spawnd_proto STATIC)
spawnd_add_proto(spawnd_proto ${CMAKE_CURRENT_SOURCE_DIR} spawnd/v1/broker.proto GRPC)
spawnd_add_proto(spawnd_proto ${CMAKE_CURRENT_SOURCE_DIR} spawnd/v1/channel.proto)
target_link_libraries(spawnd_proto PUBLIC deps::grpc)
