find_path(TOML_INCLUDE_DIR toml++/toml.h REQUIRED)

add_library(spawnd_policy STATIC
  agent_values.cc commands.cc credentials.cc document.cc dotenv.cc environment.cc key_hint.cc limit_values.cc
  backend_values.cc load.cc mode_checks.cc names.cc network_values.cc origins.cc profiles.cc
  routes.cc schema.cc trusted_files.cc values.cc variable_names.cc)
target_include_directories(spawnd_policy SYSTEM PRIVATE ${TOML_INCLUDE_DIR})
target_link_libraries(spawnd_policy PUBLIC spawnd_base spawnd_digest PRIVATE deps::seccomp)
