# The part of the proxy that reads a worker's bytes and needs no socket.
spawnd_library(proxy_text USES spawnd_base OpenSSL::SSL)
target_include_directories(spawnd_proxy_text SYSTEM PUBLIC ${BEAST_INCLUDE_DIR})
