# What every program may use: statuses, secrets, text, paths, files, sockets and processes.
spawnd_library(base FOLDERS ipc USES deps::absl)
target_include_directories(spawnd_base PUBLIC ${PROJECT_SOURCE_DIR} include)
target_compile_definitions(spawnd_base PUBLIC SPAWND_VERSION="${PROJECT_VERSION}")
# These use the user database, which a wholly static program must not link.
set_source_files_properties(accounts.cc places.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

add_subdirectory(confine)
add_subdirectory(daemon)
add_subdirectory(digest)
add_subdirectory(lockdown)
