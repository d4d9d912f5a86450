# The part of the proxy that reads DNS and needs no socket.
spawnd_library(proxy_dns USES spawnd_base resolv)
