# The distribution's libraries. Those in deps:: are linked from their static archives if there are
# any, because loading gRPC, Protocol Buffers and Abseil as some fifty shared objects takes longer
# than a whole spawn.

find_package(Threads REQUIRED)
find_program(PROTOC protoc REQUIRED)
find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)

set(grpc_archives grpc++_unsecure grpc_unsecure gpr upb address_sorting re2 cares)
set(archive_missing OFF)
foreach(name IN LISTS grpc_archives ITEMS absl_base brotlidec nettle nghttp2 protobuf seccomp
                                       yaml-cpp z zstd)
  find_library(ARCHIVE_${name} lib${name}.a)
  if(NOT ARCHIVE_${name})
    set(archive_missing ON)
  endif()
endforeach()
option(SPAWND_SHARED_LIBRARIES "Link shared libraries, and build no spawnd-init" ${archive_missing})
if(SPAWND_SHARED_LIBRARIES)
  set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
else()
  add_link_options(-static-libstdc++ -static-libgcc)
endif()

# The file of each library that is named: its archive or its shared object, as the option says.
function(spawnd_find_libraries out)
  set(files "")
  foreach(name IN LISTS ARGN)
    if(SPAWND_SHARED_LIBRARIES)
      find_library(SHARED_${name} lib${name}.so REQUIRED)
      list(APPEND files ${SHARED_${name}})
    else()
      find_library(ARCHIVE_${name} lib${name}.a REQUIRED)
      list(APPEND files ${ARCHIVE_${name}})
    endif()
  endforeach()
  set(${out} ${files} PARENT_SCOPE)
endfunction()

# Defines deps::NAME, which has HEADER, from libraries that may refer to each other in any order.
function(spawnd_dependency name header)
  cmake_parse_arguments(ARG "" "" "LIBRARIES;FILES;NEEDS" ${ARGN})
  spawnd_find_libraries(files ${ARG_LIBRARIES})
  list(APPEND files ${ARG_FILES})
  if(NOT SPAWND_SHARED_LIBRARIES)
    list(JOIN files "," files)
    set(files "-Wl,--start-group,${files},--end-group")
  endif()
  find_path(INCLUDE_DIR_${name} ${header} REQUIRED)
  add_library(deps::${name} INTERFACE IMPORTED)
  target_include_directories(deps::${name} INTERFACE ${INCLUDE_DIR_${name}})
  target_link_libraries(deps::${name} INTERFACE ${files} ${ARG_NEEDS} Threads::Threads)
endfunction()

# Abseil is about a hundred libraries, which differ from release to release.
spawnd_find_libraries(absl_base absl_base)
string(REPLACE libabsl_base libabsl_* absl_pattern ${absl_base})
file(GLOB absl_files ${absl_pattern})
list(FILTER absl_files EXCLUDE REGEX "libabsl_(flags|log_flags|.*test|.*mock|.*matchers)[^/]*$")

spawnd_dependency(absl absl/status/status.h FILES ${absl_files})
spawnd_dependency(decoders brotli/decode.h LIBRARIES brotlidec brotlicommon z zstd)
spawnd_dependency(re2 re2/re2.h LIBRARIES re2 NEEDS deps::absl)
spawnd_dependency(nettle nettle/sha2.h LIBRARIES nettle)
spawnd_dependency(nghttp2 nghttp2/nghttp2.h LIBRARIES nghttp2)
spawnd_dependency(seccomp seccomp.h LIBRARIES seccomp)
spawnd_dependency(yaml yaml-cpp/yaml.h LIBRARIES yaml-cpp)
if(SPAWND_SHARED_LIBRARIES)
  spawnd_dependency(protobuf google/protobuf/message.h LIBRARIES protobuf NEEDS deps::absl)
  spawnd_dependency(grpc grpcpp/grpcpp.h LIBRARIES grpc++ grpc gpr NEEDS deps::protobuf)
else()
  spawnd_dependency(protobuf google/protobuf/message.h LIBRARIES protobuf z)
  spawnd_dependency(grpc grpcpp/grpcpp.h
                    LIBRARIES ${grpc_archives} z protobuf FILES ${absl_files} NEEDS resolv)
endif()

# Generates C++ for PROTO, a path below ROOT, and adds it to TARGET. With GRPC, it makes the
# service stubs in place of the messages.
function(spawnd_add_proto target root proto)
  cmake_parse_arguments(ARG "GRPC" "" "" ${ARGN})
  set(out ${PROJECT_BINARY_DIR}/generated)
  string(REGEX REPLACE "\\.proto$" "" stem ${out}/${proto})
  set(files ${stem}.pb.cc ${stem}.pb.h)
  set(options --cpp_out=${out})
  if(ARG_GRPC)
    set(files ${stem}.grpc.pb.cc ${stem}.grpc.pb.h)
    set(options --grpc_out=${out} --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN})
  endif()
  file(MAKE_DIRECTORY ${out})
  add_custom_command(OUTPUT ${files} DEPENDS ${root}/${proto}
                     COMMAND ${PROTOC} -I ${root} -I ${PROJECT_SOURCE_DIR}/proto ${options}
                             ${root}/${proto})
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
