# spawnd-init, a container's PID 1. The image may have no C library.
add_executable(spawnd-init checks.cc main.cc)
target_link_libraries(spawnd-init PRIVATE spawnd_worker)
spawnd_link_statically(spawnd-init)
