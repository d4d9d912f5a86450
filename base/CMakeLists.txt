add_library(spawnd_base STATIC
  accounts.cc files.cc frame.cc paths.cc places.cc process.cc refusal.cc secret.cc socket.cc text.cc)
target_include_directories(spawnd_base PUBLIC ${PROJECT_SOURCE_DIR} include)
target_compile_definitions(spawnd_base PUBLIC SPAWND_VERSION="${PROJECT_VERSION}")
target_link_libraries(spawnd_base PUBLIC deps::absl)

add_library(spawnd_digest STATIC digest.cc)
target_link_libraries(spawnd_digest PUBLIC spawnd_base PRIVATE deps::nettle)
