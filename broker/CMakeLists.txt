# spawnd's main(), and the wiring of its parts.
foreach(part secrets mediation sandboxes cache spawn accept)
  add_subdirectory(${part})
endforeach()

spawnd_library(broker USES spawnd_accept CLI11::CLI11)
add_executable(spawnd main.cc)
target_link_libraries(spawnd PRIVATE spawnd_broker)
target_link_libraries(spawnd_secrets PUBLIC spawnd_broker)
find_path(GRPC_PROTO_DIR grpc/health/v1/health.proto PATHS /usr/share/grpc-proto REQUIRED)
spawnd_add_proto(spawnd_broker ${GRPC_PROTO_DIR} grpc/health/v1/health.proto)
spawnd_add_proto(spawnd_broker ${GRPC_PROTO_DIR} grpc/reflection/v1/reflection.proto)
add_dependencies(spawnd spawnd-connect spawnd-launcher spawnd-gate spawnd-proxy spawnd-init)
