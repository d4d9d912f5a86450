find_package(OpenSSL 3 REQUIRED COMPONENTS Crypto)

add_library(spawnd_gate_proto STATIC)
spawnd_add_proto(spawnd_gate_proto ${PROJECT_SOURCE_DIR} sandbox/gates/gate.proto)
target_link_libraries(spawnd_gate_proto PUBLIC deps::protobuf)

add_executable(spawnd-gate
  agent_filter.cc agent_relay.cc agent_rules.cc crypto.cc gate_main.cc known_hosts.cc signed_data.cc)
target_link_libraries(spawnd-gate PRIVATE spawnd_gate_proto spawnd_lockdown OpenSSL::Crypto)

add_subdirectory(proxy)
