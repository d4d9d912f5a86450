# Reads the escape sequences that pass between a worker and the user's terminal.
spawnd_library(screen USES spawnd_base)
