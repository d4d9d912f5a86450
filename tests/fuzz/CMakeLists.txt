# Only run.sh builds these, with clang. Other builds list them so that clang-tidy can check them.
function(spawnd_fuzzer name)
  add_executable(${name}_fuzzer EXCLUDE_FROM_ALL ${name}_fuzzer.cc)
  target_link_libraries(${name}_fuzzer PRIVATE ${ARGN})
  target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
  # Compiled as a library is, so that it can share their precompiled headers.
  set_target_properties(${name}_fuzzer PROPERTIES POSITION_INDEPENDENT_CODE OFF COMPILE_FLAGS -fPIC)
endfunction()

spawnd_fuzzer(agent spawnd_agent_filter)
spawnd_fuzzer(audit spawnd_audit_reader)
spawnd_fuzzer(channel spawnd_base)
spawnd_fuzzer(dotenv spawnd_policy)
spawnd_fuzzer(policy spawnd_policy)
spawnd_fuzzer(proxy spawnd_mediation spawnd_proxy_text)

# Reading these takes most of a small file's time.
if(CMAKE_BUILD_TYPE STREQUAL Fuzz)
  target_precompile_headers(spawnd_base PRIVATE
    <algorithm> <map> <memory> <set> <absl/algorithm/container.h> <absl/status/statusor.h>
    <absl/strings/escaping.h> <absl/strings/str_cat.h> <absl/strings/str_split.h>
    <absl/time/time.h>)
  get_directory_property(fuzzers BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS fuzzers ITEMS
          spawnd_agent_filter spawnd_audit_reader spawnd_digest spawnd_mediation spawnd_policy
          spawnd_proxy_text)
    target_precompile_headers(${target} REUSE_FROM spawnd_base)
  endforeach()
endif()
