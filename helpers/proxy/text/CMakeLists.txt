# The part of the proxy that reads HTTP and needs no socket.
spawnd_library(proxy_text USES spawnd_requests OpenSSL::SSL deps::decoders)
target_include_directories(spawnd_proxy_text SYSTEM PUBLIC ${BEAST_INCLUDE_DIR})
