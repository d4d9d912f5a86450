# spawnd's main(), and the wiring of its parts.
foreach(part secrets state mediation sandboxes cache spawn accept)
  add_subdirectory(${part})
endforeach()

add_library(spawnd_broker STATIC broker.cc config.cc upgrade.cc)
set_target_properties(spawnd_broker PROPERTIES UNITY_BUILD ON)
target_link_libraries(spawnd_broker PUBLIC spawnd_accept)

add_executable(spawnd main.cc flags.cc)
target_link_libraries(spawnd PRIVATE spawnd_broker CLI11::CLI11)
add_dependencies(spawnd spawnd-connect spawnd-launcher spawnd-gate spawnd-proxy spawnd-init
                 spawnd-rpc spawnd-policy spawnd-ssh spawnd-git)
