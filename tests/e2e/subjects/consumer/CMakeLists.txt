# A project of someone else's, which knows only the installed spawnd.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

find_package(spawnd 0.1 REQUIRED)
add_executable(consumer consumer.cc)
target_link_libraries(consumer PRIVATE spawnd::client)

find_package(PkgConfig REQUIRED)
pkg_check_modules(GRPC REQUIRED IMPORTED_TARGET grpc++)
add_executable(grpc_consumer consumer.cc)
target_compile_definitions(grpc_consumer PRIVATE OWN_GRPC)
target_link_libraries(grpc_consumer PRIVATE PkgConfig::GRPC spawnd::client)
