# The table of keys, the parser, and "is this no wider than that?"
spawnd_library(policy FOLDERS env parse values USES spawnd_base spawnd_digest deps::seccomp)
target_include_directories(spawnd_policy SYSTEM PRIVATE ${TOML_INCLUDE_DIR})
