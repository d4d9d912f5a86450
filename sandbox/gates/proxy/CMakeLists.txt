add_library(spawnd_proxy_proto STATIC)
spawnd_add_proto(spawnd_proxy_proto ${PROJECT_SOURCE_DIR} sandbox/gates/proxy/proxy.proto)
target_link_libraries(spawnd_proxy_proto PUBLIC deps::protobuf)

find_package(OpenSSL 3 REQUIRED COMPONENTS Crypto SSL)
find_path(BEAST_INCLUDE_DIR boost/beast/http/basic_parser.hpp REQUIRED)

# What reads a worker's bytes and needs no socket, so that a fuzzer can link it.
add_library(spawnd_proxy_text STATIC message.cc placeholders.cc target.cc)
target_include_directories(spawnd_proxy_text SYSTEM PUBLIC ${BEAST_INCLUDE_DIR})
target_link_libraries(spawnd_proxy_text PUBLIC spawnd_base)

add_executable(spawnd-proxy
  broker_link.cc connection.cc exchange.cc proxy_main.cc session.cc tls.cc wiping_heap.cc)
target_compile_definitions(spawnd-proxy PRIVATE BOOST_ASIO_DISABLE_THREADS BOOST_ASIO_NO_DEPRECATED)
target_link_libraries(spawnd-proxy PRIVATE
  spawnd_proxy_proto spawnd_proxy_text spawnd_lockdown deps::seccomp OpenSSL::SSL)
