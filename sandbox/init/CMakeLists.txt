# All that ever holds a namespace's capabilities: the launcher, init and the worker-to-be.
add_subdirectory(messages)
add_subdirectory(worker)
# spawnd-init must be static. Without it, the broker refuses the container backend.
if(SPAWND_SHARED_LIBRARIES)
  message(NOTICE "With shared libraries there is no spawnd-init, and so no container backend.")
  add_custom_target(spawnd-init)
else()
  add_subdirectory(container)
endif()

spawnd_library(init USES spawnd_worker)
add_executable(spawnd-launcher launcher_main.cc)
target_link_libraries(spawnd-launcher PRIVATE spawnd_init)
# Each shared library would add to every fork.
spawnd_link_statically(spawnd-launcher)
