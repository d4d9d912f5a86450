# spawnd-gate, which filters one sandbox's messages to the ssh-agent.
spawnd_messages(gate_proto)
spawnd_library(agent_filter USES spawnd_digest spawnd_gate_proto OpenSSL::Crypto)

add_executable(spawnd-gate main.cc)
target_link_libraries(spawnd-gate PRIVATE spawnd_agent_filter spawnd_confine)
