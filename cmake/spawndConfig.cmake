# The installed package: find_package(spawnd) defines spawnd::client.
#
# It links the shared gRPC, Protocol Buffers and Abseil, so that a program that uses them itself has
# one copy of each.

include(CMakeFindDependencyMacro)
find_dependency(Threads)
find_dependency(absl CONFIG)
# Only the package of Protocol Buffers' own says what it needs of Abseil, but Debian lacks that one.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_dependency(Protobuf MODULE)
endif()

# gRPC's own CMake package would also demand its code generators for every language.
find_library(spawnd_GRPCPP_LIBRARY grpc++)
find_library(spawnd_GRPC_LIBRARY grpc)
find_library(spawnd_GPR_LIBRARY gpr)
find_path(spawnd_GRPC_INCLUDE_DIR grpcpp/grpcpp.h)
if(NOT (spawnd_GRPCPP_LIBRARY AND spawnd_GRPC_LIBRARY AND spawnd_GPR_LIBRARY
        AND spawnd_GRPC_INCLUDE_DIR))
  set(spawnd_FOUND FALSE)
  set(spawnd_NOT_FOUND_MESSAGE "spawnd needs gRPC for C++. On Debian, install libgrpc++-dev.")
  return()
endif()

if(NOT TARGET spawnd::client)
  # The real path, because /lib may be a link to /usr/lib.
  get_filename_component(_spawnd_prefix "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
  get_filename_component(_spawnd_prefix "${_spawnd_prefix}/../../.." ABSOLUTE)

  add_library(spawnd::client INTERFACE IMPORTED)
  target_compile_features(spawnd::client INTERFACE cxx_std_20)
  target_include_directories(spawnd::client INTERFACE
    "${_spawnd_prefix}/include" "${spawnd_GRPC_INCLUDE_DIR}")
  target_link_libraries(spawnd::client INTERFACE
    "${_spawnd_prefix}/lib/spawnd/libspawnd_client.a"
    "${_spawnd_prefix}/lib/spawnd/libspawnd_base.a"
    "${_spawnd_prefix}/lib/spawnd/libspawnd_proto.a"
    "${spawnd_GRPCPP_LIBRARY}" "${spawnd_GRPC_LIBRARY}" "${spawnd_GPR_LIBRARY}"
    protobuf::libprotobuf
    absl::cord absl::status absl::statusor absl::str_format absl::strings absl::synchronization
    absl::time Threads::Threads)
  unset(_spawnd_prefix)
endif()
