target_sources(spawnd PRIVATE arguments.cc backend.cc container.cc engine.cc mounts.cc)
target_link_libraries(spawnd PRIVATE spawnd_container_spec)
add_dependencies(spawnd spawnd-init)
