# The tables of keys and backends, and "is this no wider than that?"
spawnd_library(policy FOLDERS env keys load USES spawnd_base spawnd_digest)
add_subdirectory(parse)
