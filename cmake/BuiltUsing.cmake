# Runs in CPack: names the source package and version behind each of CPACK_SPAWND_EMBEDDED.

set(sources "")
foreach(file IN LISTS CPACK_SPAWND_EMBEDDED)
  file(REAL_PATH "${file}" file)
  execute_process(COMMAND dpkg-query --search "${file}"
                  OUTPUT_VARIABLE owner COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX REPLACE ": .*" "" owner "${owner}")
  execute_process(
    COMMAND dpkg-query --show [[--showformat=${source:Package} (= ${source:Version})]] "${owner}"
    OUTPUT_VARIABLE source COMMAND_ERROR_IS_FATAL ANY)
  list(APPEND sources "${source}")
endforeach()
list(REMOVE_DUPLICATES sources)
list(SORT sources)
list(JOIN sources ", " sources)

# CPack has no setting for this field, so it follows another on a line of its own.
set(CPACK_DEBIAN_PACKAGE_SECTION "admin\nBuilt-Using: ${sources}")
