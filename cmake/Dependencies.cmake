# The distribution's libraries. gRPC, Protocol Buffers and Abseil are linked from their static
# archives: loading them as some fifty shared objects takes longer than a whole spawn.

find_package(Threads REQUIRED)
find_program(PROTOC protoc REQUIRED)
find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)

# Defines deps::NAME from static archives that may refer to each other in any order.
function(spawnd_static_dependency name)
  cmake_parse_arguments(ARG "" "" "ARCHIVES;FILES;NEEDS" ${ARGN})
  set(files ${ARG_FILES})
  foreach(archive IN LISTS ARG_ARCHIVES)
    find_library(ARCHIVE_${archive} lib${archive}.a REQUIRED)
    list(APPEND files ${ARCHIVE_${archive}})
  endforeach()
  list(JOIN files "," group)
  add_library(deps::${name} INTERFACE IMPORTED)
  target_link_libraries(deps::${name} INTERFACE
                        "-Wl,--start-group,${group},--end-group" ${ARG_NEEDS} Threads::Threads)
endfunction()

find_library(ARCHIVE_absl_base libabsl_base.a REQUIRED)
cmake_path(GET ARCHIVE_absl_base PARENT_PATH absl_directory)
file(GLOB absl_archives ${absl_directory}/libabsl_*.a)
list(FILTER absl_archives EXCLUDE REGEX "libabsl_(flags|.*test)[^/]*$")

spawnd_static_dependency(absl FILES ${absl_archives})
spawnd_static_dependency(protobuf ARCHIVES protobuf z)
spawnd_static_dependency(nettle ARCHIVES nettle)
spawnd_static_dependency(seccomp ARCHIVES seccomp)
spawnd_static_dependency(yaml ARCHIVES yaml-cpp)
spawnd_static_dependency(grpc
  ARCHIVES grpc++_unsecure grpc_unsecure gpr upb address_sorting re2 cares z protobuf
  FILES ${absl_archives}
  NEEDS resolv)

# Generates C++ for PROTO, a path below ROOT, and adds it to TARGET. GRPC adds the service stubs.
function(spawnd_add_proto target root proto)
  cmake_parse_arguments(ARG "GRPC" "" "" ${ARGN})
  set(out ${PROJECT_BINARY_DIR}/generated)
  string(REGEX REPLACE "\\.proto$" "" stem ${out}/${proto})
  set(files ${stem}.pb.cc ${stem}.pb.h)
  set(options --cpp_out=${out})
  if(ARG_GRPC)
    list(APPEND files ${stem}.grpc.pb.cc ${stem}.grpc.pb.h)
    list(APPEND options --grpc_out=${out} --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN})
  endif()
  file(MAKE_DIRECTORY ${out})
  add_custom_command(OUTPUT ${files} DEPENDS ${root}/${proto}
                     COMMAND ${PROTOC} -I ${root} ${options} ${root}/${proto})
  set_source_files_properties(${files} PROPERTIES COMPILE_OPTIONS -w)
  target_sources(${target} PRIVATE ${files})
  target_include_directories(${target} SYSTEM PUBLIC $<BUILD_INTERFACE:${out}>)
endfunction()

find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL 3 REQUIRED COMPONENTS Crypto SSL)
find_package(PkgConfig REQUIRED)
pkg_check_modules(SYSTEMD REQUIRED IMPORTED_TARGET libsystemd)
find_path(BEAST_INCLUDE_DIR boost/beast/http/basic_parser.hpp REQUIRED)
find_path(TOML_INCLUDE_DIR toml++/toml.h REQUIRED)
