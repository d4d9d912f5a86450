add_library(spawnd_sandbox_spec STATIC)
spawnd_add_proto(spawnd_sandbox_spec ${PROJECT_SOURCE_DIR} sandbox/spec.proto)
target_link_libraries(spawnd_sandbox_spec PUBLIC deps::protobuf)

# Shared with the gates.
add_library(spawnd_lockdown STATIC capabilities.cc landlock.cc seccomp.cc)
target_link_libraries(spawnd_lockdown PUBLIC spawnd_base PRIVATE deps::seccomp)

add_library(spawnd_sandbox_control STATIC control.cc)
spawnd_add_proto(spawnd_sandbox_control ${PROJECT_SOURCE_DIR} sandbox/control.proto)
target_link_libraries(spawnd_sandbox_control PUBLIC spawnd_base spawnd_sandbox_spec)

# The broker's side.
add_library(spawnd_sandbox STATIC cgroups.cc launcher.cc sandbox.cc worker_filter.cc
            worker_job.cc)
target_link_libraries(spawnd_sandbox PUBLIC spawnd_base spawnd_sandbox_spec
                      PRIVATE spawnd_lockdown spawnd_sandbox_control)

# The worker-to-be, and the init that forks one for each command.
add_library(spawnd_resident_init STATIC
  exec.cc loopback.cc mounts.cc resident_init.cc streams.cc targets.cc worker.cc)
target_link_libraries(spawnd_resident_init PUBLIC spawnd_lockdown spawnd_sandbox_control)

add_executable(spawnd-launcher init.cc launcher_main.cc namespaces.cc public_view.cc root.cc)
target_link_libraries(spawnd-launcher PRIVATE spawnd_resident_init)

add_library(spawnd_container_spec STATIC)
spawnd_add_proto(spawnd_container_spec ${PROJECT_SOURCE_DIR} sandbox/container.proto)
target_link_libraries(spawnd_container_spec PUBLIC deps::protobuf)

# A container's init.
add_executable(spawnd-init container_checks.cc container_main.cc)
target_link_libraries(spawnd-init PRIVATE spawnd_resident_init spawnd_container_spec)

# ssh's way to the proxy, in any sandbox or image.
add_executable(spawnd-connect connect_main.cc)
target_link_libraries(spawnd-connect PRIVATE spawnd_base)

# What `spawnctl policy verify` sends into a sandbox.
add_executable(spawnd-probe probe_main.cc)
target_link_libraries(spawnd-probe PRIVATE spawnd_base)

# These run where there may be no C library, but for the launcher: each library would add to every
# fork. After -static-libstdc++, GCC would go back to shared libraries for libc.
# A sanitizer needs the dynamic loader.
if(NOT CMAKE_BUILD_TYPE STREQUAL "Sanitize")
  get_target_property(options spawnd-init LINK_OPTIONS)
  list(REMOVE_ITEM options -pie -static-libstdc++)
  set_target_properties(spawnd-launcher spawnd-init spawnd-connect spawnd-probe
                        PROPERTIES LINK_OPTIONS "${options};-static-pie")
endif()
