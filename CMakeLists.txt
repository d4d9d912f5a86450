cmake_minimum_required(VERSION 3.25)
project(spawnd VERSION 0.1.0 LANGUAGES CXX)

option(SPAWND_BUILD_TESTS "Build the tests and the benchmark" OFF)
option(SPAWND_WERROR "Treat compiler warnings as errors" OFF)

include(cmake/Toolchain.cmake)
include(cmake/Dependencies.cmake)

add_subdirectory(base)
add_subdirectory(proto)
add_subdirectory(policy)
add_subdirectory(policy/plan)
add_subdirectory(policy/analysis)
add_subdirectory(audit)
add_subdirectory(sandbox)
add_subdirectory(sandbox/gates)
add_subdirectory(broker)
add_subdirectory(client)

include(cmake/Install.cmake)
include(cmake/Package.cmake)

if(SPAWND_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
