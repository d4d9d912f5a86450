# Sandboxes' lifetimes, and one folder for each backend.
spawnd_library(sandboxes FOLDERS container guard local
               USES spawnd_git_proto spawnd_mediation spawnd_sandbox)
add_subdirectory(ssh)
