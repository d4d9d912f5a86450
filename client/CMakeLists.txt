add_subdirectory(cpp)
add_subdirectory(cli)

if(SPAWND_BUILD_TESTS)
  add_executable(example_run examples/run.cc)
  target_link_libraries(example_run PRIVATE spawnd_client)
  set_target_properties(example_run PROPERTIES
                        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-bin)
endif()
