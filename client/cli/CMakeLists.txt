# spawnctl.
add_subdirectory(screen)
add_subdirectory(edit/toml)
spawnd_sources(sources adopt allow approve audit detached doctor edit policy run verify)
add_executable(spawnctl main.cc ${sources})
# One unit for each folder.
set_target_properties(spawnctl PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
foreach(source IN LISTS sources)
  cmake_path(GET source PARENT_PATH folder)
  cmake_path(GET folder FILENAME group)
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
endforeach()
target_link_libraries(spawnctl PRIVATE spawnd_client spawnd_screen spawnd_review spawnd_audit_reader
                                       spawnd_toml_edit deps::yaml)
add_dependencies(spawnctl spawnd-probe)

# Some 14,000 relocations are read at each start, and packed they are a fiftieth of the size.
include(CheckLinkerFlag)
check_linker_flag(CXX LINKER:--fatal-warnings,-z,pack-relative-relocs CAN_PACK_RELOCATIONS)
if(CAN_PACK_RELOCATIONS)
  target_link_options(spawnctl PRIVATE LINKER:-z,pack-relative-relocs)
endif()
