# What `cmake --install` puts below the prefix. The layout is fixed, because the programs find each
# other by relative paths (base/places.cc).

# Builds what is installed, and no test.
add_custom_target(installable)
add_dependencies(installable spawnd spawnctl spawnd-launcher spawnd-gate spawnd_client)

install(TARGETS spawnd spawnctl DESTINATION bin)
install(TARGETS spawnd-launcher spawnd-gate DESTINATION libexec/spawnd)

# Installs a text file that names paths in /usr, with the prefix in their place. That waits until
# installation, because `cmake --install --prefix` can still change the prefix.
function(spawnd_install_relocated file destination)
  install(CODE "
    set(source [[${PROJECT_SOURCE_DIR}/${file}]])
    set(destination [[${destination}]])
    include([[${PROJECT_SOURCE_DIR}/cmake/Relocate.cmake]])")
endfunction()

foreach(manager user system)
  file(GLOB units CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} deploy/systemd/${manager}/spawnd.*)
  foreach(unit IN LISTS units)
    spawnd_install_relocated(${unit} lib/systemd/${manager})
  endforeach()
endforeach()
spawnd_install_relocated(deploy/apparmor/spawnd-launcher share/spawnd/apparmor)

install(DIRECTORY proto/spawnd DESTINATION share/spawnd/proto)
install(FILES README.md DESTINATION share/doc/spawnd)
install(DIRECTORY docs DESTINATION share/doc/spawnd)

# The client library.
install(TARGETS spawnd_client spawnd_base spawnd_proto DESTINATION lib/spawnd)
install(DIRECTORY base/include/ client/cpp/include/ DESTINATION include)
install(FILES ${PROJECT_BINARY_DIR}/generated/spawnd/v1/broker.pb.h
              ${PROJECT_BINARY_DIR}/generated/spawnd/v1/broker.grpc.pb.h
              ${PROJECT_BINARY_DIR}/generated/spawnd/v1/channel.pb.h
        DESTINATION include/spawnd/v1)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(spawndConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/spawndConfig.cmake ${PROJECT_BINARY_DIR}/spawndConfigVersion.cmake
        DESTINATION lib/cmake/spawnd)
