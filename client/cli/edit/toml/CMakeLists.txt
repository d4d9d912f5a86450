# Changes one thing in a TOML text, and keeps its comments and layout.
spawnd_library(toml_edit USES spawnd_policy_parser)
