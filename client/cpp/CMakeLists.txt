# The C++ client library.
spawnd_library(client USES spawnd_base spawnd_proto deps::grpc)
spawnd_add_proto(spawnd_client ${PROJECT_SOURCE_DIR}/proto spawnd/v1/broker.proto GRPC)
target_include_directories(spawnd_client PUBLIC include)
