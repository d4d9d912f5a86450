# What runs as the worker, in any sandbox or image: ssh's way to the proxy, and the probe of
# `spawnctl policy verify`.
foreach(tool connect probe)
  add_executable(spawnd-${tool} ${tool}_main.cc)
  target_link_libraries(spawnd-${tool} PRIVATE spawnd_base)
  spawnd_link_statically(spawnd-${tool})
endforeach()
