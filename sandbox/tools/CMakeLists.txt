# What runs as the worker, in any sandbox or image: ssh's way to the proxy, and the probe of
# `spawnctl policy verify`.
foreach(tool connect probe)
  add_executable(spawnd-${tool} ${tool}_main.cc)
  # Only headers of base/, because Abseil may have no static archives.
  target_include_directories(spawnd-${tool} PRIVATE
                             ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/base/include)
  spawnd_link_statically(spawnd-${tool})
endforeach()
