# Findings, routes to secrets, and differences. Never linked into the broker.
spawnd_library(review FOLDERS checks diff routes USES spawnd_plan spawnd_policy_parser deps::psl)
