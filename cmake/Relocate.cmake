# Runs at installation, for spawnd_install_relocated: installs `source` in `destination`, with the
# prefix in place of /usr in spawnd's own paths.

cmake_path(ABSOLUTE_PATH CMAKE_INSTALL_PREFIX NORMALIZE OUTPUT_VARIABLE prefix)
string(REGEX REPLACE "/$" "" prefix "${prefix}")
if(CMAKE_INSTALL_PREFIX STREQUAL "")  # How CMake spells "/".
  set(prefix "")
endif()

set(spelling "${prefix}")
if(destination MATCHES "^lib/systemd/")
  string(REPLACE "%" "%%" spelling "${spelling}")
  string(REPLACE " " [[\x20]] spelling "${spelling}")
endif()

file(READ "${source}" text)
foreach(directory bin libexec share/doc)
  string(REPLACE "/usr/${directory}/spawn" "${spelling}/${directory}/spawn" text "${text}")
endforeach()

cmake_path(GET source FILENAME name)
set(target "${prefix}/${destination}/${name}")
message(STATUS "Installing: $ENV{DESTDIR}${target}")
file(REMOVE "$ENV{DESTDIR}${target}")
file(WRITE "$ENV{DESTDIR}${target}" "${text}")
file(CHMOD "$ENV{DESTDIR}${target}" PERMISSIONS OWNER_READ OWNER_WRITE GROUP_READ WORLD_READ)
list(APPEND CMAKE_INSTALL_MANIFEST_FILES "${target}")
