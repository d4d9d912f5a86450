find_package(nlohmann_json REQUIRED)

add_library(spawnd_audit STATIC
  archive.cc chain.cc logs.cc record.cc retention.cc verify.cc writer.cc)
target_link_libraries(spawnd_audit PUBLIC spawnd_base nlohmann_json::nlohmann_json
                                   PRIVATE spawnd_digest)
