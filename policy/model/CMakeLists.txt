# The table of keys, the parser, and "is this no wider than that?"
spawnd_library(policy FOLDERS env keys parse values USES spawnd_base spawnd_digest spawnd_lockdown)
target_include_directories(spawnd_policy SYSTEM PRIVATE ${TOML_INCLUDE_DIR})
