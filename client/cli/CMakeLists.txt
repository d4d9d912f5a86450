find_package(nlohmann_json REQUIRED)

file(GLOB reviews CONFIGURE_DEPENDS adopt/*.cc audit/*.cc policy/*.cc)
add_executable(spawnctl ${reviews}
  arguments.cc broker_access.cc completion.cc console.cc grant_hint.cc main.cc 
  relay.cc reports.cc request.cc run.cc signal_forwarder.cc suspension.cc user_terminal.cc
  doctor/doctor.cc doctor/findings.cc doctor/host.cc doctor/profiles.cc doctor/scratch.cc
  doctor/setup.cc)
target_link_libraries(spawnctl PRIVATE spawnd_client spawnd_analysis spawnd_audit
                                       deps::yaml nlohmann_json::nlohmann_json)
add_dependencies(spawnctl spawnd-probe)

# Some 14,000 relocations are read at each start, and packed they are a fiftieth of the size.
include(CheckLinkerFlag)
check_linker_flag(CXX LINKER:--fatal-warnings,-z,pack-relative-relocs CAN_PACK_RELOCATIONS)
if(CAN_PACK_RELOCATIONS)
  target_link_options(spawnctl PRIVATE LINKER:-z,pack-relative-relocs)
endif()
