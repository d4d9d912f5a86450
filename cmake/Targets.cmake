# How a folder becomes a library or a program. Each is compiled as one unit, because reading the
# libraries' headers takes most of a small file's time. So two files of one target cannot use the
# same private name.

# The .cc files in this folder and in those of its subfolders that are named. A main.cc belongs to
# no library.
function(spawnd_sources out)
  list(TRANSFORM ARGN APPEND /*.cc OUTPUT_VARIABLE patterns)
  file(GLOB files CONFIGURE_DEPENDS *.cc ${patterns})
  list(FILTER files EXCLUDE REGEX "[/_]main\\.cc$")
  set(${out} ${files} PARENT_SCOPE)
endfunction()

# spawnd_library(NAME [FOLDERS subfolder...] [USES library...]) defines spawnd_NAME.
function(spawnd_library name)
  cmake_parse_arguments(ARG "" "" "FOLDERS;USES" ${ARGN})
  spawnd_sources(files ${ARG_FOLDERS})
  add_library(spawnd_${name} STATIC ${files})
  set_target_properties(spawnd_${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_link_libraries(spawnd_${name} PUBLIC ${ARG_USES})
endfunction()

# Defines spawnd_NAME from the .proto files in this folder.
function(spawnd_messages name)
  add_library(spawnd_${name} STATIC)
  file(GLOB protos CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} *.proto)
  foreach(proto IN LISTS protos)
    spawnd_add_proto(spawnd_${name} ${PROJECT_SOURCE_DIR} ${proto})
  endforeach()
  target_link_libraries(spawnd_${name} PUBLIC deps::protobuf)
endfunction()

# For code in which a spawn spends next to no time: at -O1 it compiles about a quarter faster.
function(spawnd_optimize_less)
  foreach(target IN LISTS ARGN)
    target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
  endforeach()
endfunction()

# Links programs with no shared library. A sanitizer needs the dynamic loader. So does a program that
# links any library but the C and C++ ones, with SPAWND_SHARED_LIBRARIES.
function(spawnd_link_statically)
  if(CMAKE_BUILD_TYPE STREQUAL "Sanitize")
    return()
  endif()
  foreach(target IN LISTS ARGN)
    get_target_property(libraries ${target} LINK_LIBRARIES)
    if(SPAWND_SHARED_LIBRARIES AND libraries)
      continue()
    endif()
    # After -static-libstdc++, GCC would go back to shared libraries for libc.
    get_target_property(options ${target} LINK_OPTIONS)
    list(REMOVE_ITEM options -pie -static-libstdc++)
    set_target_properties(${target} PROPERTIES LINK_OPTIONS "${options};-static-pie")
  endforeach()
endfunction()
