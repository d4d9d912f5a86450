# Turns HTTP/2 into HTTP/1 and back, with no socket.
spawnd_library(proxy_http2 USES spawnd_proxy_text deps::nghttp2)
