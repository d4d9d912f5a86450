# Test programs stay out of bin/, which holds only what users run.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-bin)

add_subdirectory(unit)
add_subdirectory(e2e)
add_subdirectory(bench)
add_subdirectory(fuzz)
