add_executable(spawn_bench row.cc spawn_bench.cc)
target_link_libraries(spawn_bench PRIVATE spawnd_client spawnd_base)
