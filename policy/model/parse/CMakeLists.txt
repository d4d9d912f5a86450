# The parser, for spawnd-policy and spawnctl. Never linked into the broker.
spawnd_library(policy_parser FOLDERS values USES spawnd_policy spawnd_lockdown spawnd_requests)
target_include_directories(spawnd_policy_parser SYSTEM PRIVATE ${TOML_INCLUDE_DIR})
