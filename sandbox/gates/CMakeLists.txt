find_package(OpenSSL 3 REQUIRED COMPONENTS Crypto)

add_library(spawnd_gate_proto STATIC)
spawnd_add_proto(spawnd_gate_proto ${PROJECT_SOURCE_DIR} sandbox/gates/gate.proto)
target_link_libraries(spawnd_gate_proto PUBLIC deps::protobuf)

# What reads a worker's bytes, apart so that a fuzzer can link it.
add_library(spawnd_agent_filter STATIC
  agent_filter.cc agent_relay.cc agent_rules.cc crypto.cc known_hosts.cc signed_data.cc)
target_link_libraries(spawnd_agent_filter PUBLIC spawnd_base spawnd_gate_proto
                                          PRIVATE OpenSSL::Crypto)

add_executable(spawnd-gate gate_main.cc)
target_link_libraries(spawnd-gate PRIVATE spawnd_agent_filter spawnd_lockdown)

add_subdirectory(proxy)
