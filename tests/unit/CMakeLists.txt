find_package(GTest REQUIRED)
include(GoogleTest)

# One test program for each component, from the files in its directory here. As in a library,
# they are one unit, so two of them cannot use the same private name.
foreach(component base broker mediation policy proxy_text sandbox ssh_helper)
  file(GLOB sources CONFIGURE_DEPENDS ${component}/*.cc)
  if(sources)
    add_executable(${component}_test ${sources})
    set_target_properties(${component}_test PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
    target_compile_options(${component}_test PRIVATE -O0 -U_FORTIFY_SOURCE)
    target_link_libraries(${component}_test PRIVATE spawnd_${component} GTest::gmock_main)
    gtest_discover_tests(${component}_test DISCOVERY_MODE PRE_TEST)
  endif()
endforeach()

target_link_libraries(policy_test PRIVATE spawnd_review)
set_source_files_properties(policy/key_table_test.cc PROPERTIES COMPILE_DEFINITIONS
                            SPAWND_DOCS="${PROJECT_SOURCE_DIR}/docs")
add_dependencies(sandbox_test spawnd-launcher)
target_link_libraries(sandbox_test PRIVATE spawnd_confine)
