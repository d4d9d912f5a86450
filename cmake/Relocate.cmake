# Runs at installation, for spawnd_install_relocated: installs `source` in `destination`, with the
# prefix in place of /usr in spawnd's own paths.

cmake_path(ABSOLUTE_PATH CMAKE_INSTALL_PREFIX NORMALIZE OUTPUT_VARIABLE prefix)
string(REGEX REPLACE "/$" "" prefix "${prefix}")
if(CMAKE_INSTALL_PREFIX STREQUAL "")  # How CMake spells "/".
  set(prefix "")
endif()

file(READ "${source}" text)
string(REGEX REPLACE "/usr(/(bin|libexec|share|share/doc)/spawn)" "${prefix}\\1" text "${text}")

cmake_path(GET source FILENAME name)
set(target "${prefix}/${destination}/${name}")
message(STATUS "Installing: $ENV{DESTDIR}${target}")
file(REMOVE "$ENV{DESTDIR}${target}")
file(WRITE "$ENV{DESTDIR}${target}" "${text}")
file(CHMOD "$ENV{DESTDIR}${target}" PERMISSIONS OWNER_READ OWNER_WRITE GROUP_READ WORLD_READ)
list(APPEND CMAKE_INSTALL_MANIFEST_FILES "${target}")
