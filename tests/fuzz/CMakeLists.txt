# Only run.sh builds these, with clang. Other builds list them so that clang-tidy can check them.
function(spawnd_fuzzer name)
  add_executable(${name}_fuzzer EXCLUDE_FROM_ALL ${name}_fuzzer.cc)
  target_link_libraries(${name}_fuzzer PRIVATE ${ARGN})
  target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
endfunction()

spawnd_fuzzer(agent spawnd_agent_filter)
spawnd_fuzzer(audit spawnd_audit_reader)
spawnd_fuzzer(channel spawnd_base)
spawnd_fuzzer(dotenv spawnd_policy)
spawnd_fuzzer(policy spawnd_policy)
spawnd_fuzzer(proxy spawnd_mediation spawnd_proxy_text)
