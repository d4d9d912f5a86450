# The Debian package, which deploy/build-deb.sh makes with CPack.

set(CPACK_GENERATOR DEB)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_PACKAGE_CONTACT "spawnd maintainers <maintainers@spawnd.invalid>")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "spawn broker that keeps agents' credentials apart")
set(CPACK_PACKAGE_DESCRIPTION
"spawnd runs a command under a named profile. It builds that profile's
environment from nothing and confines the command with namespaces and seccomp.
This package has the broker, spawnctl and the C++ client library.")

# With DESTDIR the installation sees its real prefix, whichever one the build was configured with.
set(CPACK_SET_DESTDIR ON)
set(CPACK_INSTALL_PREFIX /usr)
set(CPACK_STRIP_FILES ON)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS git)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS p11-kit-modules)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "dbus-user-session, libabsl-dev, libgrpc++-dev, libprotobuf-dev")
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
foreach(script postinst prerm postrm)
  list(APPEND CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${PROJECT_SOURCE_DIR}/deploy/debian/${script})
endforeach()

# One file of each library that is compiled into the programs, for Built-Using.
if(NOT SPAWND_SHARED_LIBRARIES)
  get_cmake_property(archives CACHE_VARIABLES)
  list(FILTER archives INCLUDE REGEX "^ARCHIVE_")
  foreach(archive IN LISTS archives)
    list(APPEND CPACK_SPAWND_EMBEDDED ${${archive}})
  endforeach()
endif()
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libstdc++.a
                OUTPUT_VARIABLE libstdcxx OUTPUT_STRIP_TRAILING_WHITESPACE)
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libc.a
                OUTPUT_VARIABLE libc OUTPUT_STRIP_TRAILING_WHITESPACE)
list(APPEND CPACK_SPAWND_EMBEDDED ${libstdcxx} ${libc}
     /usr/include/CLI/CLI.hpp /usr/include/nlohmann/json.hpp
     ${TOML_INCLUDE_DIR}/toml++/toml.h ${BEAST_INCLUDE_DIR}/boost/version.hpp)
set(CPACK_PROJECT_CONFIG_FILE ${PROJECT_SOURCE_DIR}/cmake/BuiltUsing.cmake)

include(CPack)
