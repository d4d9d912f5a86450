# All that ever holds a namespace's capabilities: the launcher, init and the worker-to-be.
add_subdirectory(messages)
add_subdirectory(worker)
add_subdirectory(container)

spawnd_library(init USES spawnd_worker)
add_executable(spawnd-launcher launcher_main.cc)
target_link_libraries(spawnd-launcher PRIVATE spawnd_init)
# Each shared library would add to every fork.
spawnd_link_statically(spawnd-launcher)
