# What `cmake --install` puts below the prefix. The layout is fixed, because the programs find each
# other by relative paths (base/places.cc).

# Builds what is installed, and no test.
add_custom_target(installable)
add_dependencies(installable
  spawnd spawnctl spawnd-launcher spawnd-gate spawnd-proxy spawnd-init spawnd-connect
  spawnd-probe spawnd-rpc spawnd-policy spawnd-ssh spawnd-git spawnd_client)

install(TARGETS spawnd spawnctl DESTINATION bin)
install(TARGETS spawnd-launcher spawnd-gate spawnd-proxy spawnd-connect spawnd-probe spawnd-rpc
                spawnd-policy spawnd-ssh spawnd-git
        DESTINATION libexec/spawnd)
if(NOT SPAWND_SHARED_LIBRARIES)
  install(TARGETS spawnd-init DESTINATION libexec/spawnd)
endif()

# Installs a text file that names paths in /usr, with the prefix in their place. That waits until
# installation, because `cmake --install --prefix` can still change the prefix.
function(spawnd_install_relocated file destination)
  install(CODE "
    set(source [[${PROJECT_SOURCE_DIR}/${file}]])
    set(destination [[${destination}]])
    include([[${PROJECT_SOURCE_DIR}/cmake/Relocate.cmake]])")
endfunction()

foreach(manager user system)
  foreach(unit spawnd.socket spawnd.service)
    spawnd_install_relocated(deploy/systemd/${manager}/${unit} lib/systemd/${manager})
  endforeach()
endforeach()
spawnd_install_relocated(deploy/apparmor/spawnd-launcher share/spawnd/apparmor)
spawnd_install_relocated(deploy/man/spawnctl.1 share/man/man1)
spawnd_install_relocated(deploy/man/spawnd-policy.5 share/man/man5)
spawnd_install_relocated(deploy/man/spawnd.8 share/man/man8)

function(spawnd_install_completion shell name destination)
  set(script ${PROJECT_BINARY_DIR}/completions/${name})
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/completions)
  add_custom_command(OUTPUT ${script} DEPENDS spawnctl
                     COMMAND spawnctl completion ${shell} > ${script})
  add_custom_target(${shell}_completion ALL DEPENDS ${script})
  add_dependencies(installable ${shell}_completion)
  install(FILES ${script} DESTINATION ${destination})
endfunction()

spawnd_install_completion(bash spawnctl share/bash-completion/completions)
spawnd_install_completion(fish spawnctl.fish share/fish/vendor_completions.d)
spawnd_install_completion(zsh _spawnctl share/zsh/vendor-completions)

install(DIRECTORY proto/spawnd DESTINATION share/spawnd/proto)
install(FILES README.md DESTINATION share/doc/spawnd)
install(DIRECTORY docs deploy/examples DESTINATION share/doc/spawnd)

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
