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
