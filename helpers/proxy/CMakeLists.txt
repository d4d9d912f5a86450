# spawnd-proxy, which carries one sandbox's connections and swaps its placeholders.
spawnd_messages(proxy_proto)
add_subdirectory(dns)
add_subdirectory(text)
add_subdirectory(formats)
add_subdirectory(http2/sessions)

spawnd_sources(sources credentials direct http2)
add_executable(spawnd-proxy main.cc ${sources})
set_target_properties(spawnd-proxy PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
# Debian 12's Boost does not see that a recent clang has coroutines.
target_compile_definitions(spawnd-proxy PRIVATE
  BOOST_ASIO_DISABLE_THREADS BOOST_ASIO_NO_DEPRECATED BOOST_ASIO_HAS_CO_AWAIT=1)
# GCC takes Asio's allocator of coroutine frames for a mismatch, wherever it inlines only one half.
target_compile_options(spawnd-proxy PRIVATE -Wno-mismatched-new-delete)
target_link_libraries(spawnd-proxy PRIVATE
  spawnd_proxy_proto spawnd_proxy_dns spawnd_proxy_formats spawnd_proxy_http2 spawnd_confine
  OpenSSL::SSL)
