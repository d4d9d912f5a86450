find_package(OpenSSL 3 REQUIRED COMPONENTS Crypto)

# Apart, so that a test can give it a resolver and a dialler of its own.
add_library(spawnd_egress STATIC egress.cc)
target_link_libraries(spawnd_egress PUBLIC spawnd_policy)

target_sources(spawnd PRIVATE authority.cc dials.cc network.cc network_gate.cc tcp.cc)
target_link_libraries(spawnd PRIVATE spawnd_egress spawnd_proxy_proto OpenSSL::Crypto)
