# Sandboxes' lifetimes, and one folder for each backend.
spawnd_library(sandboxes FOLDERS container local USES spawnd_mediation spawnd_sandbox)
add_subdirectory(ssh)
